"""Choosing the loops that become sweeps, the statements that join them, and what their vectors run across."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.expressions import Load, Position, subexpressions
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.schedule import Schedule, users_of_buffers
from plait._src.engine.compiler.sweeps.assembling import Group, assemble
from plait._src.engine.compiler.sweeps.order import carry_of, order_statements
from plait._src.engine.compiler.sweeps.shaping import shape_statements
from plait._src.engine.compiler.sweeps.slicing import Slicing, find_slicing, joining_buffers, numbers
from plait._src.engine.compiler.sweeps.sweep import Lanes, Machine
from plait._src.engine.compiler.tasks import Statement, Task
from plait._src.engine.ir.sizes import typical, volume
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
_ARITHMETIC, _TRAFFIC, _FOLD = 10, 8, 4
_USE_WITHOUT_SLICES = 0.4
"""Of the lanes, in effect, given the shuffles and short sums."""


class _Choice(NamedTuple):
    lanes: Lanes
    statements: list[Statement]
    slicing: Slicing | None = None


def form_sweeps(schedule: Schedule, options: Options, threads: int, machine: Machine) -> None:
    """Replace statements by sweeps, in a schedule that is not ordered yet."""
    _Grouper(schedule, options, threads, machine).run()


def _size(buffer: Buffer) -> int:
    return typical(buffer.type.size)


def _volume(statement: Statement) -> int:
    return typical(volume(statement.domain))


def _can_join(task: Task) -> bool:
    if not isinstance(task, Statement) or not task.space.is_sequence:
        return False
    store, accesses = task.assignment, (*task.reads, *task.writes)
    if store.index or not store.covers or not isinstance(task.groups, Owner | None):
        return False
    extents = [x for access in accesses for x in (access.pitch, access.offset, *access.strides)]
    extents += [x for item in subexpressions(store.roots) if isinstance(item, Position) for x in item.strides]
    is_static = all(isinstance(x, int) for x in (*task.domain, *extents))
    return is_static and 0 not in task.domain and not any(access.lookup for access in accesses)


def restarts(statements: Iterable[Task]) -> bool:
    """Whether a loop among them begins afresh at each stretch."""
    return any((carry := carry_of(x)) and carry.restarts for x in statements if isinstance(x, Statement))


class _Grouper:
    def __init__(self, schedule: Schedule, options: Options, threads: int, machine: Machine) -> None:
        self.schedule, self.options, self.threads, self.machine = schedule, options, threads, machine
        self.tasks = list(schedule.tasks())
        self.writers, self.readers = users_of_buffers(self.tasks)
        self.components = components(self.tasks, self._needs)
        self.free: dict[Task, list[Statement]] = {}
        """For each statement that may still join a sweep, those that would have to come with it."""
        self.in_loops: set[Task] = set()
        self.restarting: set[Task] = set()
        self.bits: dict[Task, int] = {}
        self.ancestors: dict[Task, int] = {}

    def _needs(self, task: Task) -> list[Task]:
        return [writer for access in task.reads for writer in self.writers[access.buffer]]

    def run(self) -> None:
        loops = [x for x in self.components if is_cycle(x, self._needs) and self._can_all_join(x)]
        if not loops:
            return
        for position, members in enumerate(self.components):
            above = self._ancestors_of(members)
            statements = [x for x in members if isinstance(x, Statement)]
            can_join = self._can_all_join(members)
            for member in members:
                self.bits[member], self.ancestors[member] = 1 << position, above
                if can_join:
                    self.free[member] = statements
        self.in_loops = {task for loop in loops for task in loop}
        self.restarting = {task for loop in loops if restarts(loop) for task in loop}
        # A loop that restarts exists only for its readers, so it has the first claim on them.
        for loop in sorted(loops, key=lambda members: members[0] not in self.restarting):
            whole = self._with([], loop[0]) if loop[0] in self.free else None
            if whole and (choice := self._choose(whole)):
                self._replace(choice)

    def _can_all_join(self, tasks: list[Task]) -> bool:
        return all(_can_join(x) and x.writes[0].buffer not in self.schedule.going for x in tasks)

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
            choices = [x for x in choices if self._height(x, width) <= _LARGEST_FOR_A_THREAD]
        is_tiny = sum(map(_volume, loop)) <= _TINY or (self.machine.fills_lanes and _are_narrow(loop))
        if not choices and is_tiny and self.options.runs("tiny-states"):
            statements = self._grown(loop, _are_narrow)
            order = order_statements(statements)
            assert order is not None
            needs_whole_sequences = self.machine.is_card or order.carries_on or any(x.groups for x in statements)
            return _Choice(Lanes.SEQUENCES if needs_whole_sequences else Lanes.STRETCHES, statements)
        if not self.machine.is_card and (loop[0] in self.restarting or self._checkpoints(loop)):
            choices.append(_Choice(Lanes.ANY, self._grown(loop, lambda _: True)))
        return min(choices, key=lambda choice: self._cost(choice, loop, width), default=None)

    def _height(self, choice: _Choice, width: int) -> int:
        return shape_statements(choice.statements, choice.lanes, choice.slicing, width, self.machine).height

    def _width(self, statements: list[Statement]) -> int:
        dtypes = {item.dtype for x in statements for item in subexpressions(x.assignment.roots)}
        is_wide = FLOAT64 in dtypes and FLOAT32 not in dtypes and not self.machine.is_card
        return self.machine.vector_bytes // (8 if is_wide else 4)

    def _sliced(self, loop: list[Statement], width: int) -> list[_Choice]:
        first, choices = max(loop, key=_volume), []
        for axis, extent in enumerate(numbers(first.domain)):
            if 2 * extent >= max(width, 8) and find_slicing(loop, first, axis):

                def fits(statements: list[Statement], axis: int = axis) -> bool:
                    return find_slicing(statements, first, axis) is not None

                statements = self._grown(loop, fits)
                choices.append(_Choice(Lanes.SLICES, statements, find_slicing(statements, first, axis)))
        return choices

    def _cost(self, choice: _Choice, loop: list[Statement], width: int) -> float:
        """For one row."""
        members = set(choice.statements)
        entering = {x.buffer for statement in members for x in statement.reads if x.pitch and not x.path}
        entering = {buffer for buffer in entering if not members.issuperset(self.writers[buffer])}
        leaving = {x.assignment.target.buffer for x in members if self._is_read_at_each_frame(x, members)}
        use, folds = _USE_WITHOUT_SLICES, 0
        if slicing := choice.slicing:
            use = slicing.extent / (-(-slicing.extent // width) * width)
            folds = sum(_size(x.assignment.target.buffer) * -(-slicing.extent // (4 * width)) for x in slicing.sums)
        elements = _ARITHMETIC * sum(map(_volume, loop)) / use + _TRAFFIC * sum(map(_size, entering | leaving))
        return elements / width + _FOLD * folds

    def _is_read_at_each_frame(self, statement: Statement, members: set[Statement]) -> bool:
        readers = self.readers[statement.assignment.target.buffer]
        return any(x not in members and x.space == statement.space for x in readers)

    def _grown(self, loop: list[Statement], fits: Callable[[list[Statement]], bool]) -> list[Statement]:
        """The loop and the neighbours that can join it. Those that share the most with it are asked first."""
        members, refused = list(loop), set[Task]()
        while len(members) < _MOST_STATEMENTS:
            offers = self._neighbours(members)
            waiting = [x for x in offers if x not in refused]
            if not waiting:
                break
            best = max(waiting, key=offers.__getitem__)
            larger = self._with(members, best)
            if larger and self._gains(larger[len(members) :], larger, offers[best]) and fits(larger):
                members = larger
                refused.clear()
            else:
                refused.update(self.free[best])
        return members

    def _neighbours(self, members: list[Statement]) -> dict[Task, int]:
        """With the size of the largest buffer that each shares."""
        inside, found, is_restarting = set(members), dict[Task, int](), not self.restarting.isdisjoint(members)
        for member in members:
            links = [(x.buffer, self.writers[x.buffer]) for x in member.reads]
            links += [(x.buffer, self.readers[x.buffer]) for x in member.writes]
            if is_restarting:  # Loops that restart side by side share the moving of their inputs.
                links += [(x.buffer, [y for y in self.readers[x.buffer] if y in self.restarting]) for x in member.reads]
            for buffer, others in links:
                for other in others:
                    if other in self.free and other not in inside and other.space == member.space:
                        found[other] = max(found.get(other, 0), _size(buffer))
        return found

    def _with(self, members: list[Statement], newcomer: Task) -> list[Statement] | None:
        """The members, the newcomer and all that must come with it; or None if they cannot be one sweep."""
        larger = dict.fromkeys([*members, *self.free[newcomer]])
        while missing := self._missing_writers(larger):
            if not all(x in self.free for x in missing):
                return None
            larger.update(dict.fromkeys(other for x in missing for other in self.free[x]))
        mask = self._mask(larger)
        needed = {x for member in larger for x in self._needs(member) if x not in larger}
        if any(self.ancestors[x] & mask for x in needed) or order_statements(list(larger)) is None:
            return None
        return list(larger)

    def _missing_writers(self, members: dict[Statement, None]) -> list[Task]:
        return [x for buffer in joining_buffers(members) for x in self.writers[buffer] if x not in members]

    def _gains(self, newcomers: list[Statement], members: list[Statement], shared: int) -> bool:
        """A statement that shares more with another loop, or writes a part of its buffer, is left for that one."""
        fellows = {writer for x in newcomers for writer in self.writers[x.assignment.target.buffer]}
        if not self.in_loops.isdisjoint(fellows.difference(members)):
            return False
        own = {x.assignment.target.buffer for x in members}
        others = {access.buffer for x in newcomers for access in x.reads}
        readers = {reader for x in newcomers for reader in self.readers[x.assignment.target.buffer]}
        if own.isdisjoint(others) and not readers.issubset(members):  # Its other readers would wait for the sweep.
            return False
        computed = [buffer for buffer in others - own if any(x in self.free for x in self.writers[buffer])]
        return all(_size(buffer) <= 2 * shared for buffer in computed if buffer.type.space == members[0].space)

    def _checkpoints(self, statements: list[Statement]) -> list[Statement]:
        """The statements that copy one of these statements' values for each stretch."""
        readers = [reader for x in statements for reader in self.readers[x.assignment.target.buffer]]
        return [x for x in dict.fromkeys(readers) if isinstance(x, Statement) and _is_checkpoint(x)]

    def _replace(self, choice: _Choice) -> None:
        members = set(choice.statements)
        checkpoints = self._checkpoints(choice.statements)
        outside = {
            x.assignment.target.buffer: [y for y in self.readers[x.assignment.target.buffer] if y not in members]
            for x in choice.statements
        }
        results = {buffer for buffer in outside if buffer.external or buffer in self.schedule.updates}
        width = self._width(choice.statements)
        group = Group(choice.statements, choice.lanes, choice.slicing, width, outside, results, checkpoints)
        tasks, replaced = assemble(group, self.threads, self.machine, self.options)
        gone = set(replaced)
        steps = self.schedule.steps
        position = next(n for n, step in enumerate(steps) if step in gone)
        steps[position:] = [*tasks, *(step for step in steps[position:] if step not in gone)]
        mask, above = self._mask(replaced), self._ancestors_of(replaced)
        for task in self.tasks:
            if (self.ancestors[task] | self.bits[task]) & mask:
                self.ancestors[task] |= mask | above
        for task in replaced:
            self.free.pop(task, None)


def _are_narrow(statements: list[Statement]) -> bool:
    """Whether all that they keep and read for a row is small enough to have a vector for each element."""
    accesses = [access for x in statements for access in (*x.reads, *x.writes)]
    return all(_size(access.buffer) <= _LARGEST_ACROSS for access in accesses if access.pitch)


def _is_checkpoint(statement: Statement) -> bool:
    value = statement.assignment.value
    if not isinstance(value, Load) or len(value.access.path) != 1 or not isinstance(value.access.path[0], Entrance):
        return False
    source, target = value.access, statement.assignment.target
    is_copy = (source.offset, source.strides, source.pitch) == (target.offset, target.strides, target.pitch)
    return is_copy and statement.assignment.combine is None and volume(statement.domain) == target.pitch
