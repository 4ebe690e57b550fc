"""Which block of an ensemble does what in a step, and where the blocks must wait for each other.

Products divide the columns. A kernel divides the same columns or the sequences, whichever needs fewer barriers.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from plait._src.engine.backends.cuda.loops.columns import Columns, KeptProduct
from plait._src.engine.backends.cuda.phases import scatters
from plait._src.engine.backends.cuda.target import Target
from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.sweeps.slicing import numbers
from plait._src.engine.compiler.tasks import Assignment, Kernel, Loop, Multiply, Task


class Sequences:
    """The split in which each block has some whole sequences. If there is only one block, that is all of them."""


BY_SEQUENCES = Sequences()
Split: TypeAlias = Sequences | Columns
"""How the blocks divide the work of a task, or the elements of a buffer."""


@dataclass(eq=False)
class DividedTask:
    """One task of a step. If it is a `product`, the kernel is the one that finishes it."""

    kernel: Kernel
    lag: int
    split: Split
    product: KeptProduct | None = None
    has_mailbox: bool = False
    """Whether the product's left operand comes through one."""


class Use(NamedTuple):
    """By the task at a `position` in the step. Without a `split`, any block may touch any of the elements."""

    position: int
    access: Access
    split: Split | None


class _Crossing(NamedTuple):
    """A write, and a read of the same buffer that another block may make."""

    write: Use
    read: Use


class Division:
    """A plan for so many `blocks`. The kernels `by_columns` divide the `columns`, and the others the sequences.

    `written_outside` has the buffers of which some other step writes a part.
    """

    def __init__(
        self,
        loop: Loop,
        target: Target,
        written_outside: Set[Buffer],
        blocks: int,
        columns: Columns | None = None,
        by_columns: Set[Task] = frozenset(),
    ) -> None:
        self.loop = loop
        self.blocks = blocks
        self.columns = columns
        self._target = target
        self._written_outside = written_outside
        self.tasks: list[DividedTask] = []
        for fellows in _side_by_side(loop):
            self.tasks += [self._divide(task, fellows, is_by_columns=task in by_columns) for task in fellows]
        self._assignments: defaultdict[Buffer, list[Assignment]] = defaultdict(list)
        self.writes: defaultdict[Buffer, list[Use]] = defaultdict(list)
        self.reads: defaultdict[Buffer, list[Use]] = defaultdict(list)
        for position, task in enumerate(self.tasks):
            self._note_writes(position, task)
        for position, task in enumerate(self.tasks):
            self._note_reads(position, task)
        crossings = self._crossings()
        self.exchanged = {crossing.read.access.buffer for crossing in crossings}
        """The buffers that one block writes and another reads."""
        self.meetings = self._place_meetings(crossings)
        """The positions of the tasks before which all blocks meet. The one after the last is the step's end."""

    @property
    def products(self) -> list[KeptProduct]:
        return [task.product for task in self.tasks if task.product]

    @property
    def weight_bytes(self) -> int:
        """In each block."""
        return sum(product.weight_bytes for product in self.products)

    @property
    def posted(self) -> dict[Buffer, list[KeptProduct]]:
        """The buffers that have a mailbox, with the products that read it."""
        found: dict[Buffer, list[KeptProduct]] = {}
        for task in self.tasks:
            if task.product and task.has_mailbox:
                found.setdefault(task.product.left.buffer, []).append(task.product)
        return found

    def is_assigned(self, buffer: Buffer) -> bool:
        """Whether each step stores each element of a row of known size once, and nothing else writes to it."""
        if buffer in self._written_outside or not isinstance(buffer.type.size, int) or self.loop.has_lags:
            return False
        assignments = self._assignments.get(buffer, [])
        are_final = all(not scatters(x) and (x.fresh or not x.combine) for x in assignments)
        are_local = all(x.target.is_local(self.loop.space) for x in assignments)
        return bool(assignments) and are_final and are_local

    def _divide(self, task: Task, fellows: list[Task], is_by_columns: bool) -> DividedTask:
        lag = self.loop.body[task]
        if isinstance(task, Kernel):
            return DividedTask(task, lag, self.columns if self.columns and is_by_columns else BY_SEQUENCES)
        assert isinstance(task, Multiply)
        (width,) = numbers((task.width,))
        columns = self.columns
        if columns is None or width % columns.period != 0:
            columns = Columns.among(width, self.blocks)
        product = KeptProduct(task, columns, fellows)
        return DividedTask(product.finish, lag, columns, product)

    def _use(self, position: int, access: Access) -> Use:
        split = self.tasks[position].split
        if self.blocks == 1 or isinstance(split, Sequences):
            return Use(position, access, BY_SEQUENCES)
        return Use(position, access, split if split.keep_to(access) else None)

    def _note_writes(self, position: int, task: DividedTask) -> None:
        for nest in task.kernel.nests:
            for assignment in nest.assignments:
                self._assignments[assignment.target.buffer].append(assignment)
                self.writes[assignment.target.buffer].append(self._use(position, assignment.target))

    def _note_reads(self, position: int, task: DividedTask) -> None:
        """A left operand that comes through a mailbox is not read. Deciding that takes all the writes."""
        product = task.product
        for access in task.kernel.reads:
            if product is None or access.buffer is not product.partial:
                self.reads[access.buffer].append(self._use(position, access))
        if product is None:
            return
        left = product.left
        is_from_this_step = self.is_assigned(left.buffer) and left.is_local(self.loop.space)
        task.has_mailbox = self.blocks > 1 and self._target.rounds(product.task) and is_from_this_step
        if not task.has_mailbox:
            self.reads[left.buffer].append(Use(position, left, BY_SEQUENCES if self.blocks == 1 else None))

    def _crossings(self) -> list[_Crossing]:
        crossings = []
        for buffer, reads in self.reads.items():
            for read, write in itertools.product(reads, self.writes.get(buffer, [])):
                if read.split is None or read.split != write.split:
                    crossings.append(_Crossing(write, read))
        return crossings

    def _place_meetings(self, crossings: list[_Crossing]) -> set[int]:
        """As late as possible, so that one serves many readers."""
        meetings: set[int] = set()
        end_of_step = len(self.tasks)
        for write, read in sorted(crossings, key=lambda crossing: crossing.read.position):
            meets_between = any(write.position < meeting <= read.position for meeting in meetings)
            if write.position < read.position and not meets_between:
                meetings.add(read.position)
        for write, read in crossings:  # What is left goes from one step to a later one.
            if not any(meeting > write.position or meeting <= read.position for meeting in meetings):
                meetings.add(end_of_step)
        needs_pacing = bool(self.posted) and not meetings and not self._paces_itself()
        if needs_pacing or (self.loop.going and self.blocks > 1):
            meetings.add(end_of_step)
        return meetings

    def _paces_itself(self) -> bool:
        """Whether some product makes every block wait for the posts of every other, so that none can run ahead."""
        for buffer, products in self.posted.items():
            comes_from_all = all(write.split == self.columns for write in self.writes[buffer])
            is_read_by_all = any(x.columns == self.columns and x.depth >= x.columns.period for x in products)
            if comes_from_all and is_read_by_all:
                return True
        return False


def _side_by_side(loop: Loop) -> list[list[Task]]:
    """The tasks in order, with those products together that follow one another and need nothing of each other."""
    groups: list[list[Task]] = []
    for task in loop.body:
        if groups and _may_join(task, groups[-1]):
            groups[-1].append(task)
        else:
            groups.append([task])
    return groups


def _may_join(task: Task, group: list[Task]) -> bool:
    if not isinstance(task, Multiply) or not isinstance(group[0], Multiply):
        return False
    results = {product.writes[0].buffer for product in group}
    return results.isdisjoint(access.buffer for access in task.reads)
