"""Choosing the loops that become sweeps, the statements that join them, and what their vectors run across.

A neighbouring statement joins if it keeps the slices apart, and if nothing outside the sweep would have to run in
between. Where neither slices nor sequences can fill the lanes, a loop that is recomputed keeps the ordinary vectors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.expressions import Load, Position, subexpressions
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.schedule import Schedule, users_of_buffers
from plait._src.engine.compiler.sweeps.assembling import Group, assemble
from plait._src.engine.compiler.sweeps.order import carry_of, order_statements
from plait._src.engine.compiler.sweeps.shaping import ENOUGH_BLOCKS, shape_statements
from plait._src.engine.compiler.sweeps.slicing import Slicing, find_slicing, joining_buffers, numbers
from plait._src.engine.compiler.sweeps.sweep import Lanes, Machine
from plait._src.engine.compiler.tasks import Statement, Task
from plait._src.engine.ir.sizes import round_up, typical, volume
from plait._src.engine.ir.stretches import Entrance
from plait._src.engine.ir.tables import Owner
from plait._src.engine.ir.traversal import components, is_cycle
from plait._src.engine.ir.types import FLOAT32, FLOAT64

_MOST_STATEMENTS = 200
_TINY = 48
"""A step that computes so few elements runs across sequences, even if there is just one."""
_LARGEST_ACROSS = 1024
"""Of the elements in a buffer, if each takes a whole vector."""
_LARGEST_FOR_A_THREAD = 128
"""Of a slice's elements in one lane of a card. A block of threads would be quicker with more."""

# Costs, in vector instructions.
_ARITHMETIC = 10
_TRAFFIC = 8
_FOLD = 4
_USE_WITHOUT_SLICES = 0.4
"""Of the lanes, in effect, given the shuffles and short sums."""


class _Choice(NamedTuple):
    """One way to make a sweep of a loop and some of its neighbours."""

    lanes: Lanes
    statements: list[Statement]
    slicing: Slicing | None = None


def form_sweeps(schedule: Schedule, options: Options, threads: int, machine: Machine) -> None:
    """Replace statements by sweeps, in a schedule that is not ordered yet.

    Before: the statements a = exp(x), h = a * shift(h) + u and y = h * g.
    After:  one task, which takes each slice of each sequence through all three at every step, and writes only y.
    """
    _Grouper(schedule, options, threads, machine).run()


def _size(buffer: Buffer) -> int:
    return typical(buffer.type.size)


def _volume(statement: Statement) -> int:
    return typical(volume(statement.domain))


def _can_join(task: Task) -> bool:
    """Whether it is a statement over frames that has fixed sizes, and no computed positions."""
    if not isinstance(task, Statement) or not task.space.is_sequence:
        return False
    assignment = task.assignment
    if assignment.index or not assignment.covers or not isinstance(task.groups, Owner | None):
        return False
    extents = list(task.domain)
    for access in (*task.reads, *task.writes):
        if access.lookup:
            return False
        extents += [access.pitch, access.offset, *access.strides]
    for item in subexpressions(assignment.roots):
        if isinstance(item, Position):
            extents += item.strides
    return all(isinstance(extent, int) for extent in extents) and 0 not in task.domain


def restarts(tasks: Iterable[Task]) -> bool:
    """Whether a loop among them begins afresh at each stretch."""
    carries = (carry_of(task) for task in tasks if isinstance(task, Statement))
    return any(carry is not None and carry.restarts for carry in carries)


class _Grouper:
    """Takes one loop after another, grows it in each way that it could be a sweep, and keeps the cheapest."""

    def __init__(self, schedule: Schedule, options: Options, threads: int, machine: Machine) -> None:
        self.schedule = schedule
        self.options = options
        self.threads = threads
        self.machine = machine
        self.tasks = list(schedule.tasks())
        self.writers, self.readers = users_of_buffers(self.tasks)
        self.components = components(self.tasks, self._needs)
        self.free: dict[Task, list[Statement]] = {}
        """For each statement that may still join a sweep, those that would have to come with it."""
        self.in_loops: set[Task] = set()
        self.restarting: set[Task] = set()
        self.bits: dict[Task, int] = {}
        """For each task, a bit that stands for its component. A set of components is a mask of these."""
        self.ancestors: dict[Task, int] = {}
        """For each task, the mask of all that must run before it."""

    def _needs(self, task: Task) -> list[Task]:
        return [writer for access in task.reads for writer in self.writers[access.buffer]]

    def run(self) -> None:
        loops = [
            members for members in self.components if is_cycle(members, self._needs) and self._can_all_join(members)
        ]
        if not loops:
            return
        self._survey()
        self.in_loops = {task for loop in loops for task in loop}
        self.restarting = {task for loop in loops if restarts(loop) for task in loop}
        # A loop that restarts exists only for its readers, so it has the first claim on them.
        firsts = [loop[0] for loop in loops if loop[0] in self.restarting]
        firsts += [loop[0] for loop in loops if loop[0] not in self.restarting]
        for first in firsts:
            whole = self._joined([], first) if first in self.free else None
            choice = self._choose(whole) if whole else None
            if choice:
                self._replace(choice)

    def _survey(self) -> None:
        """Fill in `bits`, `ancestors` and `free`."""
        for position, members in enumerate(self.components):
            above = self._ancestors_of(members)
            for member in members:
                self.bits[member] = 1 << position
                self.ancestors[member] = above
            if self._can_all_join(members):
                statements = [member for member in members if isinstance(member, Statement)]
                self.free.update(dict.fromkeys(members, statements))

    def _can_all_join(self, tasks: list[Task]) -> bool:
        return all(_can_join(task) and task.writes[0].buffer not in self.schedule.going for task in tasks)

    def _ancestors_of(self, tasks: Iterable[Task]) -> int:
        found = 0
        for task in tasks:
            for other in self._needs(task):
                found |= self.bits.get(other, 0) | self.ancestors.get(other, 0)
        return found

    def _mask(self, tasks: Iterable[Task]) -> int:
        return sum({self.bits[task] for task in tasks})

    def _choose(self, loop: list[Statement]) -> _Choice | None:
        width = self._width(loop)
        choices = self._sliced(loop, width) if self.options.runs("slices") else []
        if self.machine.is_card:
            choices = [choice for choice in choices if self._height(choice, width) <= _LARGEST_FOR_A_THREAD]
        is_tiny = sum(map(_volume, loop)) <= _TINY or (self.machine.fills_lanes and _are_narrow(loop))
        if not choices and is_tiny and self.options.runs("tiny-states"):
            statements = self._grown(loop, _are_narrow)
            order = order_statements(statements)
            assert order is not None
            sums_by_sequence = any(statement.groups for statement in statements)
            needs_whole_sequences = self.machine.is_card or order.carries_on or sums_by_sequence
            return _Choice(Lanes.SEQUENCES if needs_whole_sequences else Lanes.STRETCHES, statements)
        if not self.machine.is_card and (loop[0] in self.restarting or self._checkpoints(loop)):
            choices.append(_Choice(Lanes.ANY, self._grown(loop, fits=lambda _: True)))
        return min(choices, key=lambda choice: self._cost(choice, loop, width), default=None)

    def _height(self, choice: _Choice, width: int) -> int:
        return shape_statements(choice.statements, choice.lanes, choice.slicing, width, self.machine).height

    def _width(self, statements: list[Statement]) -> int:
        """The lanes of a vector."""
        dtypes = {item.dtype for statement in statements for item in subexpressions(statement.assignment.roots)}
        is_wide = FLOAT64 in dtypes and FLOAT32 not in dtypes and not self.machine.is_card
        element = FLOAT64 if is_wide else FLOAT32
        return self.machine.vector_bytes // element.itemsize

    def _sliced(self, loop: list[Statement], width: int) -> list[_Choice]:
        """A choice for each axis of the largest statement that can go into the lanes, and would fill enough of them."""
        largest = max(loop, key=_volume)
        choices = []
        for axis, extent in enumerate(numbers(largest.domain)):
            slicing_of = partial(find_slicing, first=largest, axis=axis)
            if 2 * extent >= max(width, 8) and slicing_of(loop):
                statements = self._grown(loop, fits=slicing_of)
                choices.append(_Choice(Lanes.SLICES, statements, slicing_of(statements)))
        return choices

    def _cost(self, choice: _Choice, loop: list[Statement], width: int) -> float:
        """For one row."""
        use = _USE_WITHOUT_SLICES
        folds = 0
        if slicing := choice.slicing:
            use = slicing.extent / round_up(slicing.extent, width)
            summed = sum(_size(statement.target.buffer) for statement in slicing.sums)
            folds = summed * math.ceil(slicing.extent / (ENOUGH_BLOCKS * width))
        arithmetic = _ARITHMETIC * sum(map(_volume, loop)) / use
        traffic = _TRAFFIC * sum(map(_size, self._crossing(set(choice.statements))))
        return (arithmetic + traffic) / width + _FOLD * folds

    def _crossing(self, members: set[Statement]) -> set[Buffer]:
        """The buffers that enter or leave these statements at every frame."""
        crossing = set()
        for member in members:
            for access in member.reads:
                if access.pitch and not access.path and not members.issuperset(self.writers[access.buffer]):
                    crossing.add(access.buffer)
            readers = self.readers[member.target.buffer]
            if any(reader not in members and reader.space == member.space for reader in readers):
                crossing.add(member.target.buffer)
        return crossing

    def _grown(self, loop: list[Statement], fits: Callable[[list[Statement]], object]) -> list[Statement]:
        """The loop and the neighbours that can join it, as long as `fits` gives something true for them all.

        Those that share the most with it are asked first.
        """
        members = list(loop)
        refused: set[Task] = set()
        while len(members) < _MOST_STATEMENTS:
            shared = self._neighbours(members)
            waiting = [neighbour for neighbour in shared if neighbour not in refused]
            if not waiting:
                break
            best = max(waiting, key=shared.__getitem__)
            larger = self._joined(members, best)
            if larger and self._gains(larger[len(members) :], larger, shared[best]) and fits(larger):
                members = larger
                refused.clear()
            else:
                refused.update(self.free[best])
        return members

    def _neighbours(self, members: list[Statement]) -> dict[Task, int]:
        """The free statements that share a buffer with these, each with the size of the largest that it shares."""
        inside = set(members)
        is_restarting = not self.restarting.isdisjoint(members)
        found: dict[Task, int] = {}

        def note(member: Statement, buffer: Buffer, users: Iterable[Task]) -> None:
            for user in users:
                if user in self.free and user not in inside and user.space == member.space:
                    found[user] = max(found.get(user, 0), _size(buffer))

        for member in members:
            for access in member.reads:
                note(member, access.buffer, self.writers[access.buffer])
            note(member, member.target.buffer, self.readers[member.target.buffer])
            if is_restarting:  # Loops that restart side by side share the moving of their inputs.
                for access in member.reads:
                    note(member, access.buffer, [x for x in self.readers[access.buffer] if x in self.restarting])
        return found

    def _joined(self, members: list[Statement], newcomer: Task) -> list[Statement] | None:
        """The members, the newcomer and all that must come with it; or None if they cannot be one sweep."""
        larger = dict.fromkeys([*members, *self.free[newcomer]])
        while missing := self._missing_writers(larger):
            for writer in missing:
                if writer not in self.free:
                    return None
                larger.update(dict.fromkeys(self.free[writer]))
        mask = self._mask(larger)
        needed = {task for member in larger for task in self._needs(member) if task not in larger}
        has_task_in_between = any(self.ancestors[task] & mask for task in needed)
        if has_task_in_between or order_statements(list(larger)) is None:
            return None
        return list(larger)

    def _missing_writers(self, members: dict[Statement, None]) -> list[Task]:
        """A buffer that joins two members becomes private, so all its writers must be members."""
        writers = [writer for buffer in joining_buffers(members) for writer in self.writers[buffer]]
        return [writer for writer in writers if writer not in members]

    def _gains(self, newcomers: list[Statement], members: list[Statement], shared: int) -> bool:
        """A statement that shares more with another loop, or writes a part of its buffer, is left for that one."""
        written = {newcomer.target.buffer for newcomer in newcomers}
        read = {access.buffer for newcomer in newcomers for access in newcomer.reads}
        fellow_writers = {writer for buffer in written for writer in self.writers[buffer]}
        if not self.in_loops.isdisjoint(fellow_writers.difference(members)):
            return False
        own = {member.target.buffer for member in members}
        readers = {reader for buffer in written for reader in self.readers[buffer]}
        if own.isdisjoint(read) and not readers.issubset(members):  # Its other readers would wait for the sweep.
            return False
        for buffer in read - own:
            could_be_in_a_sweep = any(writer in self.free for writer in self.writers[buffer])
            if could_be_in_a_sweep and buffer.type.space == members[0].space and _size(buffer) > 2 * shared:
                return False
        return True

    def _checkpoints(self, statements: list[Statement]) -> list[Statement]:
        """The statements that copy one of these statements' values for each stretch."""
        readers = dict.fromkeys(reader for statement in statements for reader in self.readers[statement.target.buffer])
        return [reader for reader in readers if isinstance(reader, Statement) and _is_checkpoint(reader)]

    def _replace(self, choice: _Choice) -> None:
        tasks, replaced = assemble(self._group(choice), self.threads, self.machine, self.options)
        gone = set(replaced)
        steps = self.schedule.steps
        position = next(n for n, step in enumerate(steps) if step in gone)
        steps[position:] = [*tasks, *(step for step in steps[position:] if step not in gone)]
        # They are one task now, so whatever waited for one of them waits for all, and for all that they need.
        mask = self._mask(replaced)
        above = self._ancestors_of(replaced)
        for task in self.tasks:
            if (self.ancestors[task] | self.bits[task]) & mask:
                self.ancestors[task] |= mask | above
        for task in replaced:
            self.free.pop(task, None)

    def _group(self, choice: _Choice) -> Group:
        members = set(choice.statements)
        outside = {}
        for statement in choice.statements:
            buffer = statement.target.buffer
            outside[buffer] = [reader for reader in self.readers[buffer] if reader not in members]
        return Group(
            choice.statements,
            choice.lanes,
            choice.slicing,
            width=self._width(choice.statements),
            outside=outside,
            results={buffer for buffer in outside if self.schedule.is_result(buffer)},
            checkpoints=self._checkpoints(choice.statements),
        )


def _are_narrow(statements: list[Statement]) -> bool:
    """Whether all that they keep and read for a row is small enough to have a vector for each element."""
    accesses = [access for statement in statements for access in (*statement.reads, *statement.writes)]
    return all(_size(access.buffer) <= _LARGEST_ACROSS for access in accesses if access.pitch)


def _is_checkpoint(statement: Statement) -> bool:
    value = statement.assignment.value
    if not isinstance(value, Load) or len(value.access.path) != 1 or not isinstance(value.access.path[0], Entrance):
        return False
    source, target = value.access, statement.target
    is_copy = (source.offset, source.strides, source.pitch) == (target.offset, target.strides, target.pitch)
    return is_copy and statement.assignment.combine is None and volume(statement.domain) == target.pitch
