"""A request as a wiring, which decides the program, and as the tables and masks that one call of it takes.

Every step gets just the rows that are needed, on an axis that it shares with the steps that have the same rows. A
recurrence gets one axis, whose sequences are its chains of frames.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plait._src.base.errors import DataError, UnsupportedError
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.types import Array
from plait._src.kaldi.computability import Computability
from plait._src.kaldi.descriptors import Const, Descriptor, Indexes, Name, Window, columns
from plait._src.kaldi.steps import Group, Step

MOST_DELAYS = 256
"""The different delays at which one descriptor of a recurrence may read one node."""


class Gather(NamedTuple):
    """Rows for the axis `target`, through a table."""

    table: int
    target: int
    repeats_rows: bool
    keeps_rate: bool


class Read(NamedTuple):
    """A step's rows: gathered, or on the same axis and `delay` frames earlier; and zero where a mask says so."""

    source: str
    scale: float
    gather: Gather | None = None
    delay: int = 0
    mask: int | None = None


class Filled(NamedTuple):
    value: float
    mask: int | None


class Level(NamedTuple):
    """One level of a tree of sums: the rows that the ranges take from it, and the pairs that make the next."""

    taken: tuple[Gather, ...]
    paired: tuple[Gather, ...]


class RangeSums(NamedTuple):
    source: str
    levels: tuple[Level, ...]


Term = Read | Filled | RangeSums


class Wire(NamedTuple):
    """`operands` has the terms to add, for each column of each operand.

    `limit` masks the rows with derivatives, and `used` those that are needed.
    """

    step: str
    axis: int
    operands: tuple[tuple[tuple[Term, ...], ...], ...]
    limit: int | None
    used: int | None


@dataclass
class _Rows:
    axis: int
    cells: Array
    used: Array
    """The rows that are needed: in a recurrence, not all of the axis's are."""

    def __post_init__(self) -> None:
        self._order = self.cells.argsort(kind="stable")

    def find(self, cells: Array) -> Array:
        return self._order[self.cells.searchsorted(cells, sorter=self._order)]

    def flags(self, chosen: Array) -> Array:
        flags = np.zeros(len(self.cells), bool)
        flags[chosen] = True
        return flags


def _period(times: Array) -> int:
    """The longest step that divides all gaps between these times, or 0 if there are none."""
    return int(np.gcd.reduce(times - times[0]))


class Plan:
    def __init__(
        self,
        groups: Sequence[Group],
        inputs: Mapping[str, Array],
        outputs: Mapping[str, Array],
        derivative_times: tuple[float, float],
    ) -> None:
        self._known = known = Computability(groups, inputs, np.concatenate(list(outputs.values())))
        self._grid, self._times = known.grid, derivative_times
        for name, rows in outputs.items():
            if not (possible := known.of(Name(name), Indexes(*rows.T))).all():
                raise DataError(
                    f"the output {name!r} is not computable at (n, t, x) = {tuple(rows[~possible][0].tolist())},"
                    f" or at {np.count_nonzero(~possible) - 1} more of its {len(rows)} indexes",
                    hint="Supply every input, with the frames that the network's context asks for.",
                )
        self.layouts: list[Layout] = []
        self.tables: list[Array] = []
        self.masks: list[tuple[int, Array]] = []
        """Each with its axis."""
        self._axis_of: dict[bytes, int] = {}
        self._rows: dict[str, _Rows] = {}
        needed, wires = known.needed(outputs), []
        listed = {name: self._grid.cells(Indexes(*rows.T)) for name, rows in (*inputs.items(), *outputs.items())}
        for group in groups:
            if members := [step for step in group.members if needed[step.name].size]:
                if group.is_cycle:
                    self._place_recurrence(members, needed)
                else:
                    self._place(members[0], listed.get(members[0].name, needed[members[0].name]))
                inside = {step.name for step in members if group.is_cycle}
                wires += [self._wire(step, inside) for step in members]
        self.wires = tuple(wires)
        # All axes of a call have equally many sequences.
        batch = max(len(layout.key) for layout in self.layouts)
        self.layouts = [Layout(layout.key + (0,) * (batch - len(layout.key))) for layout in self.layouts]

    def indexes(self, step: str) -> Array:
        """The (n, t, x) of each row."""
        return np.stack(self._grid.indexes(self._rows[step].cells), 1)

    def used_rows(self, step: str) -> Array:
        return self._rows[step].used

    def _new_axis(self, lengths: Sequence[int] | Array) -> int:
        self.layouts.append(Layout.of(lengths))
        return len(self.layouts) - 1

    def _place(self, step: Step, cells: Array) -> None:
        if (key := cells.tobytes()) not in self._axis_of:
            self._axis_of[key] = self._new_axis([len(cells)])
        self._rows[step.name] = _Rows(self._axis_of[key], cells, np.arange(len(cells)))

    def _place_recurrence(self, members: list[Step], needed: Mapping[str, Array]) -> None:
        grid, inside, stride = self._grid, {step.name for step in members}, 0
        for step in members:
            cells = needed[step.name]
            for operand in step.operands:
                for leaf, at, readers in self._known.reads(operand, grid.indexes(cells), cells):
                    if isinstance(leaf, Name) and leaf.name in inside:
                        stride = int(np.gcd.reduce(readers - grid.cells(at), initial=stride))
        self._stride = stride = stride or grid.span
        cells = np.unique(np.concatenate([needed[name] for name in inside]))
        chain = cells // grid.span * stride + cells % grid.span % stride
        first, last = (
            cells[np.unique(chain, return_index=True)[1]],
            cells[::-1][np.unique(chain[::-1], return_index=True)[1]],
        )
        axis = self._new_axis((last - first) // stride + 1)
        cells = first[self.layouts[axis].owner] + stride * self.layouts[axis].time
        self._rows.update((name, _Rows(axis, cells, np.flatnonzero(np.isin(cells, needed[name])))) for name in inside)

    def _wire(self, step: Step, inside: set[str]) -> Wire:
        rows = self._rows[step.name]
        operands = tuple(
            tuple(tuple(self._terms(step, x, inside)) for x in columns(operand)) for operand in step.operands
        )
        times = self._grid.indexes(rows.cells).t
        within = np.flatnonzero((times >= self._times[0]) & (times <= self._times[1]))
        if step.is_by_sequence and within.size:
            within = np.arange(within[0], within[-1] + 1)
        limit = self._mask(rows, within) if step.is_node else None
        used = None if len(rows.used) == len(rows.cells) else self._new_mask(rows.axis, rows.flags(rows.used))
        return Wire(step.name, rows.axis, operands, limit, used)

    def _mask(self, rows: _Rows, chosen: Array, otherwise: Array | bool = True) -> int | None:
        """A mask of the `chosen` rows, unless on the rows that are used it would equal `otherwise`."""
        flags = rows.flags(chosen)
        return None if (flags == otherwise)[rows.used].all() else self._new_mask(rows.axis, flags)

    def _new_mask(self, axis: int, flags: Array) -> int:
        self.masks.append((axis, flags))
        return len(self.masks) - 1

    def _gather(self, axis: int, rows: Array, sources: Array, keeps_rate: bool = False) -> Gather:
        self.tables.append(table := np.full(self.layouts[axis].rows, -1))
        table[rows] = sources
        return Gather(len(self.tables) - 1, axis, len(np.unique(sources)) < len(sources), keeps_rate)

    def _terms(self, step: Step, column: Descriptor, inside: set[str]) -> Iterator[Term]:
        ours = self._rows[step.name]
        for leaf, at, rows in self._known.reads(column, self._grid.indexes(ours.cells[ours.used]), ours.used):
            if not rows.size:
                continue
            if isinstance(leaf, Const):
                yield Filled(leaf.value, self._mask(ours, rows))
            elif isinstance(leaf, Window):
                begin, end = (self._rows[leaf.name].cells.searchsorted(x) for x in self._known.window_cells(leaf, at))
                yield RangeSums(
                    leaf.name, tuple(self._levels(ours.axis, rows, len(self._rows[leaf.name].cells), begin, end))
                )
            elif isinstance(leaf, Name) and leaf.name in inside:
                yield from self._delayed(step, leaf, rows, (ours.cells[rows] - self._grid.cells(at)) // self._stride)
            elif isinstance(leaf, Name):
                theirs = self._rows[leaf.name]
                sources = theirs.find(self._grid.cells(at))
                if theirs.axis == ours.axis and len(rows) == len(ours.cells) and (sources == rows).all():
                    yield Read(leaf.name, leaf.scale)
                else:
                    keeps_rate = _period(at.t) in (0, _period(self._grid.indexes(theirs.cells).t))
                    yield Read(leaf.name, leaf.scale, self._gather(ours.axis, rows, sources, keeps_rate))

    def _delayed(self, step: Step, leaf: Name, rows: Array, delays: Array) -> Iterator[Read]:
        ours = self._rows[step.name]
        layout = self.layouts[ours.axis]
        if len(distinct := np.unique(delays).tolist()) > MOST_DELAYS:
            raise UnsupportedError(f"the node {step.node!r} reads its own recurrence at over {MOST_DELAYS} delays")
        for delay in distinct:
            exists = layout.row(layout.owner, layout.time - delay) >= 0
            yield Read(leaf.name, leaf.scale, None, delay, self._mask(ours, rows[delays == delay], exists))

    def _levels(self, axis: int, rows: Array, count: int, begin: Array, end: Array) -> Iterator[Level]:
        """Sum ranges of `count` rows through a tree of pairwise sums.

        Each range takes at most two rows of each level, and nothing is subtracted, so no precision is lost.
        """
        while rows.size:
            left, right = begin % 2 == 1, end % 2 == 1
            # Even an empty table stays, or the program would differ with each bit of an utterance's length.
            taken = [self._gather(axis, rows[odd], at[odd]) for odd, at in ((left, begin), (right, end - 1))]
            begin, end, count = (begin + 1) // 2, end // 2, count // 2
            rows, begin, end = (each[begin < end] for each in (rows, begin, end))
            above, pairs = (self._new_axis([count]), np.arange(count)) if rows.size else (0, rows)
            yield Level(tuple(taken), tuple(self._gather(above, pairs, 2 * pairs + n) for n in (0, 1) if rows.size))
