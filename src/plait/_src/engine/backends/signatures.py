"""The arguments of the library routines that all back ends have, and how a task supplies them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from plait._src.engine.backends.arguments import SparsePart, Taps
from plait._src.engine.backends.records import Elements, Int32s, Int64s, Number, Record
from plait._src.engine.compiler.arcs import SumOverArcs
from plait._src.engine.compiler.buffers import Access, Buffer, RingRow
from plait._src.engine.compiler.stacks import StackTask
from plait._src.engine.compiler.tasks import Clear, MatrixTask, Multiply, WindowTask
from plait._src.engine.ir.primitives.arcs import Part

NULL = 0


@dataclass(frozen=True)
class Filling(Record):
    """`pattern` is eight bytes to repeat."""

    memory: Elements
    bytes: Number
    pattern: Number

    @staticmethod
    def of(task: Clear, threads: int) -> Filling:
        buffer = task.result.buffer
        dtype = task.result.buffer.type.dtype
        pattern = int(np.full(8, task.value, dtype).view(np.int64)[0])
        return Filling(buffer, buffer.elements(threads) * dtype.itemsize, pattern)


@dataclass(frozen=True)
class MatrixPlace(Record):
    """The matrix of row r starts at `memory + offset + r * pitch`. A `table`, unless null, first translates r."""

    memory: Elements
    offset: Number
    pitch: Number
    table: Int64s
    row_stride: Number
    column_stride: Number

    @staticmethod
    def of(access: Access | None) -> MatrixPlace:
        if access is None:
            return MatrixPlace(memory=NULL, offset=0, pitch=0, table=NULL, row_stride=0, column_stride=0)
        if access.buffer.depth:
            table: object = RingRow(access.space, access.buffer.depth)
        else:
            table = access.path[0] if access.path else NULL
        row_stride, column_stride = access.strides[-2:]
        return MatrixPlace(access.buffer, access.offset, access.pitch, table, row_stride, column_stride)


@dataclass(frozen=True)
class DenseProduct(Record):
    """For `Multiply` and `MultiplyTransposed`. A row of the space holds `inner` rows of `left`, each `depth` long."""

    result: MatrixPlace
    left: MatrixPlace
    right: MatrixPlace
    addend: MatrixPlace
    inner: Number
    depth: Number
    width: Number

    @staticmethod
    def of(task: MatrixTask) -> DenseProduct:
        left, right, *addend = task.operands
        if isinstance(task, Multiply) and task.source:
            right = task.source
        return DenseProduct(
            result=MatrixPlace.of(task.result),
            left=MatrixPlace.of(left),
            right=MatrixPlace.of(right),
            addend=MatrixPlace.of(addend[0] if addend else None),
            inner=task.inner,
            depth=task.depth,
            width=task.width,
        )


@dataclass(frozen=True)
class SparseProduct(Record):
    """The left operand is a CSR matrix with `inner` lines for each row, and `depth` columns."""

    starts: Int32s
    columns: Int32s
    values: Elements
    result: MatrixPlace
    right: MatrixPlace
    inner: Number
    depth: Number
    width: Number

    @staticmethod
    def of(task: MatrixTask) -> SparseProduct:
        left, *right = task.operands
        return SparseProduct(
            starts=SparsePart(left.buffer, "indptr"),
            columns=SparsePart(left.buffer, "indices"),
            values=SparsePart(left.buffer, "data"),
            result=MatrixPlace.of(task.result),
            right=MatrixPlace.of(right[0] if right else None),
            inner=task.inner,
            depth=task.depth,
            width=task.width,
        )


@dataclass(frozen=True)
class Convolution(Record):
    """Term k of the `depth` in a group's image starts at `taps[k]`. `other` is the weights, or a cotangent."""

    result: Elements
    images: Elements
    other: Elements
    taps: Int64s
    groups: Number
    outputs: Number
    depth: Number
    image_size: Number
    length: Number

    @staticmethod
    def of(task: WindowTask) -> Convolution:
        images, other = task.operands
        return Convolution(
            result=task.result.buffer,
            images=images.buffer,
            other=other.buffer,
            taps=Taps(task.offsets, task.channels, task.span),
            groups=task.groups,
            outputs=task.outputs,
            depth=task.channels * len(task.offsets),
            image_size=task.channels * task.span,
            length=task.length,
        )


@dataclass(frozen=True)
class StackPlace(Record):
    """Where the matrices of each row are."""

    first: MatrixPlace
    stride: Number
    """From one matrix to the next."""

    @staticmethod
    def of(access: Access | None) -> StackPlace:
        return StackPlace(MatrixPlace.of(access), access.strides[0] if access else 0)


@dataclass(frozen=True)
class Stacks(Record):
    """For a `StackTask`. Whoever works on a matrix has `room` elements of `scratch`, whose type the routine knows."""

    result: StackPlace
    left: StackPlace
    right: StackPlace
    groups: Number
    height: Number
    depth: Number
    width: Number
    scratch: Elements
    room: Number

    @staticmethod
    def of(task: StackTask) -> Stacks:
        left, *right = task.operands
        return Stacks(
            result=StackPlace.of(task.result),
            left=StackPlace.of(left),
            right=StackPlace.of(right[0] if right else None),
            groups=task.groups,
            height=task.height,
            depth=task.depth,
            width=task.width,
            scratch=task.scratch or NULL,
            room=_room(task.scratch),
        )


@dataclass(frozen=True)
class Arcs(Record):
    """For `SumOverArcs`. What its primitive lacks is null. Each thread has `room` elements of `scratch`."""

    result: MatrixPlace
    ends: Int32s
    stops: Int32s
    weights: Elements
    source_logarithms: MatrixPlace
    label_logarithms: MatrixPlace
    totals: MatrixPlace
    source_factors: MatrixPlace
    target_factors: MatrixPlace
    label_factors: MatrixPlace
    arc_factors: Elements
    count: Number
    states: Number
    labels: Number
    scratch: Elements
    room: Number

    @staticmethod
    def of(task: SumOverArcs) -> Arcs:
        def vectors(access: Access | None) -> MatrixPlace:
            return MatrixPlace.of(access.with_strides((0, 1)) if access else None)

        ends, stops, weights, sources, labels, *others = task.operands
        totals: Access | None = None
        factors: dict[Part, Access] = {}
        if task.shares:
            totals, *factor_operands = others
            factors = dict(zip(task.shares.factors, factor_operands, strict=True))
        return Arcs(
            result=vectors(task.result),
            ends=ends.buffer,
            stops=stops.buffer,
            weights=weights.buffer,
            source_logarithms=vectors(sources),
            label_logarithms=vectors(labels),
            totals=vectors(totals),
            source_factors=vectors(factors.get(Part.SOURCE)),
            target_factors=vectors(factors.get(Part.TARGET)),
            label_factors=vectors(factors.get(Part.LABEL)),
            arc_factors=factors[Part.ARC].buffer if Part.ARC in factors else NULL,
            count=task.arcs,
            states=task.states,
            labels=task.labels,
            scratch=task.scratch or NULL,
            room=_room(task.scratch),
        )


def _room(scratch: Buffer | None) -> Number:
    if scratch is None:
        return 0
    return scratch.pitch if scratch.per_thread else scratch.type.shape[-1]
