"""Which block of an ensemble does what in a step, and where the blocks must wait for each other."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from plait._src.engine.backends.cuda.loops.columns import Columns, KeptProduct
from plait._src.engine.backends.cuda.passes import scatters
from plait._src.engine.backends.cuda.target import Target
from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.sweeps.slicing import numbers
from plait._src.engine.compiler.tasks import Assignment, Kernel, Loop, Multiply, Task


class Sequences:
    """As an owner of elements: the block that has their sequence. If there is only one block, that is all of them."""


BY_SEQUENCES = Sequences()
Owner: TypeAlias = Sequences | Columns


@dataclass(eq=False)
class Stage:
    """One task of a step. If it is a `product`, the kernel is the one that finishes it."""

    kernel: Kernel
    lag: int
    division: Owner
    product: KeptProduct | None = None
    has_mailbox: bool = False
    """Whether the product's left operand comes through one."""


class Use(NamedTuple):
    """By the stage at a position. Without an `owner`, any block may touch any of the elements."""

    position: int
    access: Access
    owner: Owner | None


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
        self.loop, self.blocks, self.columns = loop, blocks, columns
        self._target, self._written_outside = target, written_outside
        self.has_lags = any(loop.body.values())
        self.stages = [self._stage(x, fellows, x in by_columns) for fellows in _side_by_side(loop) for x in fellows]
        self._stores: defaultdict[Buffer, list[Assignment]] = defaultdict(list)
        self.writes: defaultdict[Buffer, list[Use]] = defaultdict(list)
        self.reads: defaultdict[Buffer, list[Use]] = defaultdict(list)
        for position, stage in enumerate(self.stages):
            for store in (store for nest in stage.kernel.nests for store in nest.assignments):
                self._stores[store.target.buffer].append(store)
                self.writes[store.target.buffer].append(self._use(position, store.target))
        for position, stage in enumerate(self.stages):
            for use in self._reads_of(position, stage):
                self.reads[use.access.buffer].append(use)
        self.exchanged: set[Buffer] = set()
        """The buffers that one block writes and another reads."""
        self.meetings = self._place_meetings()
        """The positions of the stages before which all blocks meet. The one after the last is the step's end."""

    @property
    def products(self) -> list[KeptProduct]:
        return [stage.product for stage in self.stages if stage.product]

    @property
    def posted(self) -> dict[Buffer, list[KeptProduct]]:
        """The buffers that have a mailbox, with the products that read it."""
        found: dict[Buffer, list[KeptProduct]] = {}
        for stage in self.stages:
            if stage.product and stage.has_mailbox:
                found.setdefault(stage.product.task.operands[0].buffer, []).append(stage.product)
        return found

    def is_assigned(self, buffer: Buffer) -> bool:
        """Whether each step stores each element of a row of known size once, and nothing else writes to it."""
        if buffer in self._written_outside or not isinstance(buffer.type.size, int) or self.has_lags:
            return False
        stores = self._stores.get(buffer, [])
        is_final = all(not scatters(x) and (x.fresh or not x.combine) for x in stores)
        return bool(stores) and is_final and all(x.target.is_local(self.loop.space) for x in stores)

    def _stage(self, task: Task, fellows: list[Task], is_by_columns: bool) -> Stage:
        lag = self.loop.body[task]
        if isinstance(task, Kernel):
            return Stage(task, lag, self.columns if self.columns and is_by_columns else BY_SEQUENCES)
        assert isinstance(task, Multiply)
        (width,) = numbers((task.width,))
        fits = self.columns is not None and width % self.columns.period == 0
        columns = self.columns if self.columns and fits else Columns.among(width, self.blocks)
        product = KeptProduct(task, columns, fellows)
        return Stage(product.finish, lag, columns, product)

    def _use(self, position: int, access: Access) -> Use:
        division = self.stages[position].division
        if self.blocks == 1 or isinstance(division, Sequences):
            return Use(position, access, BY_SEQUENCES)
        return Use(position, access, division if division.keep_to(access) else None)

    def _reads_of(self, position: int, stage: Stage) -> Iterator[Use]:
        product = stage.product
        yield from (
            self._use(position, x) for x in stage.kernel.reads if not product or x.buffer is not product.partial
        )
        if product is None:
            return
        left = product.task.operands[0]
        is_passed = self.is_assigned(left.buffer) and left.is_local(self.loop.space)
        stage.has_mailbox = self.blocks > 1 and self._target.rounds(product.task) and is_passed
        if not stage.has_mailbox:
            yield Use(position, left, BY_SEQUENCES if self.blocks == 1 else None)

    def _place_meetings(self) -> set[int]:
        """As late as possible, so that one serves many readers."""
        pairs = [
            (write, read)
            for buffer, reads in self.reads.items()
            for read in reads
            for write in self.writes.get(buffer, ())
            if read.owner is None or read.owner != write.owner
        ]
        self.exchanged.update(read.access.buffer for _, read in pairs)
        meetings: set[int] = set()
        for write, read in sorted(pairs, key=lambda pair: pair[1].position):
            if write.position < read.position and not any(write.position < x <= read.position for x in meetings):
                meetings.add(read.position)
        for write, read in pairs:  # What is left goes from one step to a later one.
            if not any(x > write.position or x <= read.position for x in meetings):
                meetings.add(len(self.stages))
        needs_pacing = bool(self.posted) and not meetings and not self._paces_itself()
        if needs_pacing or (self.loop.going and self.blocks > 1):
            meetings.add(len(self.stages))
        return meetings

    def _paces_itself(self) -> bool:
        """Whether some product makes every block wait for the posts of every other, so that none can run ahead."""
        for buffer, products in self.posted.items():
            comes_from_all = all(write.owner == self.columns for write in self.writes[buffer])
            if comes_from_all and any(x.columns == self.columns and x.depth >= x.columns.period for x in products):
                return True
        return False


def _side_by_side(loop: Loop) -> list[list[Task]]:
    """The tasks in order, with those products together that follow one another and need nothing of each other."""
    groups: list[list[Task]] = []
    for task in loop.body:
        earlier = groups[-1] if groups and isinstance(task, Multiply) and isinstance(groups[-1][0], Multiply) else []
        if earlier and {x.buffer for x in task.reads}.isdisjoint(other.writes[0].buffer for other in earlier):
            earlier.append(task)
        else:
            groups.append([task])
    return groups
