"""Native routines for the tables that most programs need, since each batch of new lengths needs them all anew.

`Table.build` defines what they hold, and builds every other table.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from plait._src.engine.backends.arguments import OwnTable, StepStarts
from plait._src.engine.backends.cpu.assembly import INT, Integer, Module, Term, Variable
from plait._src.engine.backends.cpu.nests import vector_loop
from plait._src.engine.backends.cpu.routine import Routine
from plait._src.engine.backends.cpu.shares import Excesses, Shares, divides_steps, write_cuts
from plait._src.engine.backends.cpu.sweeps.tables import RankedLengths
from plait._src.engine.backends.records import Int64s, Number, Record
from plait._src.engine.compiler.buffers import RingRow
from plait._src.engine.ir.axis_rules import Sliced
from plait._src.engine.ir.geometry import Table
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.stretches import STRETCH, Entrance, StretchOf
from plait._src.engine.ir.tables import Frame, Inverse, Origin, Owner, Padded, Shifted, Time
from plait._src.engine.ir.types import Space

_LARGEST_STEP = 2**62
_LANES = 4


class NativeTable(NamedTuple):
    """The routine that builds a table from an axis's layout, the table's entries, and what else the routine takes."""

    routine: str
    axis: Space
    size: Extent
    numbers: tuple[Extent, ...] = ()
    parent: Space | None = None
    """A second axis, whose layout follows the numbers."""


class _FrameSlice(NamedTuple):
    """The numbers for `_sliced_frames`."""

    begin: int
    stride: int
    later: int


def native_table(table: Table | OwnTable) -> NativeTable | None:
    match table:
        case Time(axis):
            return NativeTable("time", axis, axis.rows)
        case Owner(axis):
            return NativeTable("owner", axis, axis.rows)
        case Shifted(axis, steps) if abs(steps) < _LARGEST_STEP:
            return NativeTable("shifted", axis, axis.rows, (steps,))
        case RingRow(axis, depth):
            return NativeTable("slot", axis, axis.rows, (depth,))
        case Frame(axis, step) if abs(step) < _LARGEST_STEP:
            return NativeTable("frame", axis, axis.batch.rows, (step,))
        case Inverse(Frame(axis, step)) if abs(step) < _LARGEST_STEP:
            return NativeTable("inverse_frame", axis, axis.rows, (step,))
        case Padded(axis):
            return NativeTable("padded", axis, axis.grid.rows)
        case Inverse(Padded(axis)):
            return NativeTable("inverse_padded", axis, axis.rows)
        case Entrance(axis, direction):
            return NativeTable("origin", table.target, table.target.rows, _entering(direction), parent=axis)
        case Inverse(Entrance(axis, direction) as entrance):
            return NativeTable("inverse_origin", entrance.target, axis.rows, _entering(direction), parent=axis)
        case Origin(axis) if numbers := _slicing(axis):
            return NativeTable("origin", axis, axis.rows, numbers, parent=axis.parent)
        case Inverse(Origin(axis)) if numbers := _slicing(axis):
            return NativeTable("inverse_origin", axis, table.target.rows, numbers, parent=axis.parent)
        case StretchOf(axis):
            return NativeTable("stretch_of", table.source, axis.rows, parent=axis)
        case StepStarts(axis):
            return NativeTable("step_starts", axis, axis.longest + 1)
        case RankedLengths(axis):
            return NativeTable("ranked_lengths", axis, axis.batch.rows)
        case Shares(axis, threads):
            return NativeTable("shares", axis, threads + 1, (threads, *table.excesses))
    return None


def _slicing(axis: Space) -> _FrameSlice | None:
    """If an axis is a forward slice of its parent."""
    if not isinstance(axis.rule, Sliced):
        return None
    begin, stride = axis.rule.begin or 0, axis.rule.stride
    if abs(begin) < _LARGEST_STEP and 0 < stride < _LARGEST_STEP:
        return _FrameSlice(begin, stride, later=0)
    return None


def _entering(direction: int) -> _FrameSlice:
    """The frame at which a loop enters each stretch."""
    return _FrameSlice(begin=0, stride=STRETCH, later=0 if direction > 0 else STRETCH - 1)


@dataclass(frozen=True)
class NativeLayout(Record):
    """As in a `Layout`, but `lengths` are in the order of their ranks, and end with a 0."""

    batch: Number
    longest: Number
    lengths: Int64s
    order: Int64s
    ranks: Int64s
    """The inverse of `order`."""
    starts: Int64s


def write_sort(module: Module) -> None:
    """Fills in a layout from the user's lengths, by a counting sort that keeps its counts in `starts`."""
    routine = Routine(module, "sort")
    code = routine.code
    layout = routine.take(NativeLayout, INT)
    given = routine.pointer(INT)
    counts = layout.starts
    with code.loop(0, layout.longest + 1) as length:
        counts[length] = 0
    with code.loop(0, layout.batch) as sequence:
        counts[given[sequence]] += 1
    longer = Variable(layout.batch)
    with code.loop(0, layout.longest + 1) as length:
        longer.set(longer.get() - counts[length])
        counts[length] = longer.get()
    with code.loop(0, layout.batch) as sequence:
        length = given[sequence]
        rank = counts[length]
        layout.order[rank] = sequence
        layout.ranks[sequence] = rank
        layout.lengths[rank] = length
        counts[length] = rank + 1
    # Each count has grown to the number of sequences with at least that length, which is the size of the step before.
    layout.lengths[layout.batch] = 0
    layout.starts[0] = 0
    with code.loop(0, layout.longest) as time:
        layout.starts[time + 1] += layout.starts[time]


class _TableRoutine(Routine):
    """Takes a layout, a word to set if a row is out of range, the table with a spare entry, and then its numbers."""

    def __init__(self, module: Module, name: str) -> None:
        super().__init__(module, name)
        self.layout = self.take(NativeLayout, INT)
        self._fault = self.pointer(INT)
        self.table = self.pointer(INT)
        self.rows = self.layout.starts[self.layout.longest]
        self.table[0] = 0  # Row 0 of an empty table may be read and discarded.

    @contextmanager
    def steps(self) -> Iterator[tuple[Term, Term, Term]]:
        """Loop over each step's time, its first row and its number of rows."""
        with self.code.loop(0, self.layout.longest) as time:
            first = self.layout.starts[time]
            yield time, first, self.layout.starts[time + 1] - first

    def for_each_frame(self, entry: Callable[[Term, Term], Term]) -> None:
        """Fill the table with a function of the rank and the time."""
        with self.steps() as (time, first, count), self.code.loop(0, count) as rank:
            self.table[first + rank] = entry(rank, time)

    def count_up(self, first: Integer, count: Term, start: Integer, stride: int = 1) -> None:
        """Fill `count` entries from the entry `first` on."""
        ramp = self.code.vector(INT, [stride * lane for lane in range(_LANES)])
        for n, mask in vector_loop(self.code, 0, count, _LANES):
            place = self.table + first + n
            place.store(self.code.term(start + n * stride).splat(_LANES) + ramp, mask)

    def checked(self, row: Term, rows: Term) -> Term:
        with self.code.when(row.test("<", 0) | row.test(">=", rows)):
            self._fault[0] = 1
        return row

    def row(self, rank: Term, time: Term) -> Term:
        """Or -1 for a frame outside its sequence."""
        row = Variable(self.code.term(-1))
        with self.code.when(time.test(">=", 0) & time.test("<", self.layout.lengths[rank])):
            row.set(self.checked(self.layout.starts[time] + rank, self.rows))
        return row.get()

    def owner(self, rank: Term) -> Term:
        return self.checked(self.layout.order[rank], self.layout.batch)

    def time_of(self, rank: Term, step: Term) -> Term:
        """A negative step counts from the end."""
        return step.test("<", 0).choose(step + self.layout.lengths[rank], step)


def _time(routine: _TableRoutine) -> None:
    with routine.steps() as (time, first, count):
        routine.count_up(first, count, time, stride=0)


def _owner(routine: _TableRoutine) -> None:
    routine.for_each_frame(lambda rank, time: routine.owner(rank))


def _shifted(routine: _TableRoutine) -> None:
    steps = routine.integer()
    starts = routine.layout.starts
    routine.count_up(0, routine.rows, -1, stride=0)
    with routine.steps() as (time, first, count):
        source = time - steps
        with routine.code.when(source.test(">=", 0) & source.test("<", routine.layout.longest)):
            in_both = count.at_most(starts[source + 1] - starts[source])
            routine.checked(starts[source] + in_both - 1, routine.rows)
            routine.count_up(first, in_both, routine.checked(starts[source], routine.rows))


def _slot(routine: _TableRoutine) -> None:
    depth = routine.integer()
    place = Variable(routine.code.term(0))
    with routine.steps() as (_, first, count):
        routine.count_up(first, count, place.get() * routine.layout.batch)
        following = place.get() + 1
        place.set(following.test("<", depth).choose(following, 0))


def _frame(routine: _TableRoutine) -> None:
    step = routine.integer()
    with routine.code.loop(0, routine.layout.batch) as rank:
        routine.table[routine.owner(rank)] = routine.row(rank, routine.time_of(rank, step))


def _inverse_frame(routine: _TableRoutine) -> None:
    step = routine.integer()
    routine.count_up(0, routine.rows, -1, stride=0)
    with routine.code.loop(0, routine.layout.batch) as rank:
        row = routine.row(rank, routine.time_of(rank, step))
        with routine.code.when(row.test(">=", 0)):
            routine.table[row] = routine.owner(rank)


def _padded(routine: _TableRoutine) -> None:
    with routine.code.loop(0, routine.layout.batch) as rank, routine.code.loop(0, routine.layout.longest) as time:
        routine.table[routine.owner(rank) * routine.layout.longest + time] = routine.row(rank, time)


def _inverse_padded(routine: _TableRoutine) -> None:
    routine.for_each_frame(lambda rank, time: routine.owner(rank) * routine.layout.longest + time)


@contextmanager
def _sliced_frames(routine: _TableRoutine, is_inverse: bool) -> Iterator[tuple[Term, Term]]:
    """Loop over the rows of a slice, each with its parent's row `later` steps on, or else its parent's last.

    An inverse table starts as -1s.
    """
    begin, stride, later = (routine.integer() for _ in _FrameSlice._fields)
    parent = routine.take(NativeLayout, INT)
    parent_rows = parent.starts[parent.longest]
    if is_inverse:
        routine.count_up(0, parent_rows, -1, stride=0)
    with routine.steps() as (time, first, count), routine.code.loop(0, count) as rank:
        parent_rank = parent.ranks[routine.owner(rank)]
        length = parent.lengths[parent_rank]
        first_source = begin.test("<", 0).choose((begin + length).at_least(0), begin)
        source = first_source + time * stride
        routine.checked(source, length)
        with routine.code.when(source.test(">=", 0) & source.test("<", length)):
            yield first + rank, parent.starts[(source + later).at_most(length - 1)] + parent_rank


def _origin(routine: _TableRoutine) -> None:
    with _sliced_frames(routine, is_inverse=False) as (row, parent_row):
        routine.table[row] = parent_row


def _inverse_origin(routine: _TableRoutine) -> None:
    with _sliced_frames(routine, is_inverse=True) as (row, parent_row):
        routine.table[parent_row] = row


def _stretch_of(routine: _TableRoutine) -> None:
    frames = routine.take(NativeLayout, INT)
    with routine.code.loop(0, frames.longest) as time:
        first = frames.starts[time]
        stretches = routine.layout.starts[time // STRETCH]
        with routine.code.loop(0, frames.starts[time + 1] - first) as rank:
            row = stretches + routine.layout.ranks[frames.order[rank]]
            routine.table[first + rank] = routine.checked(row, routine.rows)


def _step_starts(routine: _TableRoutine) -> None:
    with routine.code.loop(0, routine.layout.longest + 1) as time:
        routine.table[time] = routine.layout.starts[time]


def _ranked_lengths(routine: _TableRoutine) -> None:
    with routine.code.loop(0, routine.layout.batch) as rank:
        routine.table[rank] = routine.layout.lengths[rank]


def _shares(routine: _TableRoutine) -> None:
    threads = routine.integer()
    excesses = Excesses(*(routine.integer() for _ in Excesses._fields))
    write_cuts(routine.code, routine.table, threads, routine.layout.lengths, routine.layout.batch, routine.rows)
    has_idle_threads = routine.layout.batch.test("<", threads)
    with routine.code.when(divides_steps(has_idle_threads, excesses)), routine.code.loop(0, threads + 1) as n:
        routine.table[n] = -1


_WRITERS = {
    "time": _time,
    "owner": _owner,
    "shifted": _shifted,
    "slot": _slot,
    "step_starts": _step_starts,
    "ranked_lengths": _ranked_lengths,
    "shares": _shares,
    "frame": _frame,
    "inverse_frame": _inverse_frame,
    "padded": _padded,
    "inverse_padded": _inverse_padded,
    "origin": _origin,
    "inverse_origin": _inverse_origin,
    "stretch_of": _stretch_of,
}


def write_tables(module: Module) -> None:
    for name, write in _WRITERS.items():
        write(_TableRoutine(module, name))
