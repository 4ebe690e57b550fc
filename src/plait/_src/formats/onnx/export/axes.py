"""Plait's row spaces as the leading axes of padded tensors: (steps, batch) for a sequence.

Padding may hold anything, NaN included. Whatever reads across steps selects the real frames first.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.axis_rules import Measured, Repeated, Sliced, Uniform
from plait._src.engine.ir.geometry import BATCH_SIZE
from plait._src.engine.ir.retiming import Retimed, Ticks
from plait._src.engine.ir.selections import Adjoining, Formula, OnlyOrigin, Patterned, StepOf, Unpadded
from plait._src.engine.ir.sizes import Atom, Extent, Shape, Symbol
from plait._src.engine.ir.striding import Centred
from plait._src.engine.ir.tables import (
    Aligned,
    Counting,
    Frame,
    Origin,
    Owner,
    Padded,
    RowMap,
    RowTable,
    Shifted,
    Supplied,
    Time,
)
from plait._src.engine.ir.types import BATCH, BOOL, FLOAT64, INT64, NONE, DType, Longest, RowCount, Space, SpaceKind
from plait._src.formats.onnx.export.tensors import Graph, Names, Scope, Tensor
from plait._src.model.ops.sized import Excess


@dataclass(frozen=True)
class Sequences:
    """The sequences of one axis, padded to `width`. Unless they are ragged, all have that length.

    Ragged sequences are at least one step wide, since ONNX Runtime can neither scan nor gather from no steps.
    """

    width: Extent
    lengths: Tensor
    is_ragged: bool


class Axes:
    """Works out each axis when it is first needed. `evaluate` computes counts of frames that follow from lengths."""

    def __init__(self, names: Names, evaluate: Callable[[Formula], Tensor]) -> None:
        self.graph, self._evaluate = Graph(names, self._measure), evaluate
        self.sizes: dict[Atom, Tensor | Extent] = {}
        self.data: dict[Space, Tensor] = {}
        """What the rules that read data were given."""
        self.postponed: dict[Space, Callable[[], None]] = {}
        """What declares each axis that neither an input nor a rule gives."""
        self.supplied: dict[Supplied, Callable[[], Tensor]] = {}
        """The steps of each such table, counted from 1, or negative from the end. A step of 0 gives zeros."""
        self._sequences: dict[Space, Sequences] = {}
        self._origins: dict[Space, Tensor] = {}

    def __getitem__(self, space: Space) -> Sequences:
        if space not in self._sequences and space in self.postponed:
            self.postponed[space]()
        if space not in self._sequences:
            self._derive(space)
        return self._sequences[space]

    def declare(self, space: Space, width: Extent, lengths: Tensor | None = None) -> None:
        self._sequences[space] = Sequences(width, lengths or self.graph.size(width), lengths is not None)

    def declare_measured(self, space: Space, width: Tensor, lengths: Tensor | None = None) -> None:
        symbol = Symbol(f"width of {space}")
        self.sizes[symbol] = width
        self.declare(space, symbol.size, lengths)

    def lead(self, space: Space) -> Shape:
        """The axes that stand for a space's rows."""
        if space.kind in (SpaceKind.NONE, SpaceKind.BATCH):
            return () if space == NONE else (space.rows,)
        return self[space].width, BATCH.rows

    def _measure(self, atom: Atom) -> Tensor | Extent:
        if isinstance(atom, Excess) and atom not in self.sizes:
            known = self.graph.simplified(atom.of)
            self.sizes[atom] = max(known, 0) if isinstance(known, int) else self.graph.size(known).map("Max", 0)
        if atom not in self.sizes:
            if atom == BATCH_SIZE or not isinstance(atom, Longest | RowCount):
                raise UnsupportedError(f"a size that no input gives, {atom}")
            sequences, is_total = self[atom.space], isinstance(atom, RowCount)
            if sequences.is_ragged:
                self.sizes[atom] = sequences.lengths.reduce("add" if is_total else "max", [0], keep=True)
            else:
                self.sizes[atom] = sequences.width * (BATCH.rows if is_total else 1)
        return self.sizes[atom]

    def time(self, space: Space) -> Tensor:
        return self.graph.count(self[space].width, 2)

    def has_frame(self, space: Space, steps: int = 0) -> Tensor:
        """Whether a row's sequence has a frame `steps` before it."""
        always = self.graph.constant(True, BOOL)
        if not space.is_sequence:
            return always
        time, sequences = self.time(space), self[space]
        started = time >= steps if steps > 0 else always
        return started & (time < sequences.lengths + steps if steps < 0 or sequences.is_ragged else always)

    # Tables

    def table(self, table: RowTable) -> Tensor:
        """The numbers of a table. Those of padding are arbitrary."""
        match table:
            case Time(axis):
                return self.time(axis)
            case Owner():
                return self.graph.count(BATCH.rows)
            case Counting(space) if not space.is_sequence:
                return self.graph.count(space.rows)
            case StepOf(frames):
                steps, exists = self.steps(frames)
                return steps.where(exists, -1)
        raise UnsupportedError("numbering the frames of a whole minibatch")

    def steps(self, rows: RowMap) -> tuple[Tensor, Tensor]:
        """For each row of a map's target, a step of the same sequence in its source, and whether there is one."""
        always = self.graph.constant(True, BOOL)
        match rows:
            case Shifted(axis, steps):
                return self.time(axis) - steps, self.has_frame(axis, steps)
            case Origin(axis):
                return self._origin(axis), always
            case Aligned() | Unpadded():
                return self.time(rows.target), always
            case Padded(axis):
                time = self.time(rows.target)
                return time, time < self[axis].lengths if self[axis].is_ragged else always
            case Frame(axis, step):
                lengths = self[axis].lengths
                return (
                    (self.graph.constant([step]), lengths > step) if step >= 0 else (lengths + step, lengths >= -step)
                )
            case OnlyOrigin(axis):
                return self._origin(axis).take(0, self.graph.constant(0)), self[axis].lengths > 0
            case Retimed(axis, other, pace):
                scaled = self.time(axis) * pace.multiplier + pace.addend
                reached = scaled // pace.divisor
                is_exact = always if pace.holds or pace.divisor == 1 else scaled % pace.divisor < 1
                return reached, is_exact & (reached >= 0) & (reached < self[other].lengths)
            case Adjoining(axis, other, steps):
                time, length, available = self.time(axis) - steps, self[axis].lengths, self[other].lengths
                reached = time + available if steps > 0 else time - length
                return reached.where(available > 1, 0), ~self.has_frame(axis, steps)
        raise UnsupportedError(f"choosing frames by {rows}")

    # Derived axes

    def _origin(self, space: Space) -> Tensor:
        _ = self[space]
        return self._origins[space] if space in self._origins else self.time(space)

    def _derive(self, space: Space) -> None:
        if space.batch != BATCH:
            raise UnsupportedError("sequences in a batch that to_batch resized")
        match space.rule:
            case Uniform(length):
                self.declare(space, length)
            case Measured(limit):
                self.declare(space, limit, self.data[space].cast(INT64))
            case _:
                assert space.parent is not None, f"no input gives the axis {space}"
                self._derive_from(space.parent, space)

    def _derive_from(self, parent: Space, space: Space) -> None:
        lengths = self[parent].lengths
        match space.rule:
            case None:  # A grid.
                self.declare(space, parent.longest if self[parent].is_ragged else self[parent].width)
            case Sliced(begin, end, stride) if stride > 0:
                first = (lengths + begin).map("Max", 0) if begin and begin < 0 else lengths.like(begin or 0)
                stop = lengths if end is None else lengths + end if end < 0 else lengths.map("Min", end)
                self._stride(space, parent, first, stop, stride)
            case Centred(stride):
                self._stride(space, parent, (lengths - 1) % stride / 2, lengths, stride)
            case Ticks(start, stride, period, beyond):
                stop = (lengths - 1) // period * period + (beyond + 1)
                self._stride(space, parent, lengths.like(start), stop.where(lengths > 0, start), stride)
                self._origins[space] = self._origins[space].clip(0, lengths - 1)
            case Repeated():
                self._repeat(space, parent, self.data[space])
            case Patterned(counts):
                self._repeat(space, parent, self._evaluate(counts))
            case _:
                raise UnsupportedError(f"the sequence axis {space}")

    def fit(self, space: Space, lengths: Tensor, is_ragged: bool) -> None:
        if is_ragged:
            self.declare_measured(space, lengths.reduce("max", [0], keep=True).map("Max", 1), lengths)
        else:
            self.declare_measured(space, lengths)

    def _stride(self, space: Space, parent: Space, first: Tensor, stop: Tensor, stride: int) -> None:
        self.fit(space, ((stop - first).map("Max", 0) + (stride - 1)) // stride, self[parent].is_ragged)
        self._origins[space] = self.time(space) * stride + first

    def _repeat(self, space: Space, parent: Space, counts: Tensor) -> None:
        wanted = counts.cast(FLOAT64).where(self.has_frame(parent), 0).expand(self.lead(parent))
        so_far = frames_so_far(wanted.running_sum(), counts.dtype)
        self.fit(space, so_far.reduce("max", [0]), is_ragged=True)
        self._origins[space] = origins_of(so_far, self[space].width)


def frames_so_far(totals: Tensor, precision: DType) -> Tensor:
    """How many frames are chosen up to each step, from the running totals of counts of that precision."""
    rounding = (totals * float(np.finfo(precision).eps)).map("Min", 0.5)
    return _running_maximum((totals - rounding).map("Ceil").cast(INT64))


def origins_of(so_far: Tensor, width: Extent) -> Tensor:
    """New frame j comes from the step after all those that made j frames or fewer. None made more than `width`."""
    ending_at = so_far.like(1).expand(so_far.shape).scatter(0, so_far, width + 1)
    return ending_at.running_sum().slice(0, 0, width)


def _running_maximum(x: Tensor) -> Tensor:
    """Along the first axis, and at least 0."""
    body = Scope(is_body=True)
    previous, step = (x.graph.parameter(body, x.dtype, x.shape[1:]) for _ in range(2))
    largest = previous.map("Max", step)
    return x.graph.scan(body, [(x.like(0).expand(step.shape), previous, largest)], [(x, step)], [largest])[0]
