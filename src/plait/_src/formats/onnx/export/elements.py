"""The primitives that work within each row. They leave alone whatever axes their operands have ahead of it."""

from __future__ import annotations

from collections.abc import Sequence

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.primitives.base import Primitive
from plait._src.engine.ir.primitives.convolution import Correlate
from plait._src.engine.ir.primitives.indexing import Gather, Scatter
from plait._src.engine.ir.primitives.indices import CheckedIndices, Indicator
from plait._src.engine.ir.primitives.maps import Cast, Map, Mark, StopGradient
from plait._src.engine.ir.primitives.matrices import Cholesky, Determinant, RowProduct, Solve
from plait._src.engine.ir.primitives.ordering import Leaders, RunningSum
from plait._src.engine.ir.primitives.products import Densify, Product
from plait._src.engine.ir.primitives.reductions import Reduce
from plait._src.engine.ir.primitives.rows import BroadcastRows
from plait._src.engine.ir.primitives.shapes import Broadcast, Concat, Lattice, Place, Reshape, Slice, Strided, Transpose
from plait._src.engine.ir.primitives.sparse_bags import ReshapeSparse
from plait._src.engine.ir.sizes import Extent, Shape, volume
from plait._src.engine.ir.types import FLOAT64, INT64, Type
from plait._src.engine.ir.value import common_shape
from plait._src.formats.onnx.export import indexing, matrices
from plait._src.formats.onnx.export.functions import mapped
from plait._src.formats.onnx.export.operators import Named, Operator, Take
from plait._src.formats.onnx.export.tensors import Graph, Tensor, concatenate, stored_as


def lead_of(x: Tensor, type: Type) -> Shape:
    return x.shape[: max(len(x.shape) - len(type.shape), 0)]


def within_rows(primitive: Primitive, operands: Sequence[Tensor], types: Sequence[Type], result: Type) -> Tensor:
    x = operands[0]
    match primitive:
        case Broadcast() | BroadcastRows() | StopGradient() | Mark() | Densify():
            return x
        case Named(name):
            return x.graph.label(x, name)
        case Cast(dtype):
            return x.cast(dtype)
        case CheckedIndices():
            return indexing.checked(x, primitive)
        case Reshape(shape) | ReshapeSparse(shape):
            return x.expand(types[0].shape).reshape((*lead_of(x, types[0]), *shape)) if x.shape else x
        case Map(function):
            return mapped(function, operands, result.dtype)
    lead = common_shape([lead_of(*pair) for pair in zip(operands, types, strict=True)])
    rows = [y.cast(stored_as(type.dtype)).expand(type.shape) for y, type in zip(operands, types, strict=True)]
    return _on_whole_rows(primitive, rows, types, lead, result)


def _on_whole_rows(
    primitive: Primitive, operands: Sequence[Tensor], types: Sequence[Type], lead: Shape, result: Type
) -> Tensor:
    x, first, shape = operands[0], len(lead), (*lead, *result.shape)
    match primitive:
        case Transpose(order):
            return x.transpose([*range(first), *(first + axis for axis in order)])
        case Slice(axis, begin, end):
            return x.slice(first + axis, begin, end)
        case Concat(axis):
            pieces = [y.expand((*lead, *type.shape)) for y, type in zip(operands, types, strict=True)]
            return concatenate(pieces, first + axis)
        case Reduce("add", axes) if x.dtype == INT64:
            # ONNX Runtime's ReduceSum would go through double precision.
            for axis in axes:
                x = x.pad(first + axis, 0, 1).running_sum(first + axis, backwards=True).slice(first + axis, 0, 1)
            return x
        case Reduce(function, axes):
            return x.reduce(function, [first + axis for axis in axes], keep=True)
        case Strided(lattice):
            return x.reshape((*lead, types[0].size)).take(first, _positions(x.graph, lattice))
        case Place(lattice):
            places = _positions(x.graph, lattice).reshape((types[0].size,))
            return x.reshape((*lead, types[0].size)).scatter(first, places, result.size).reshape(shape)
        case Product() | RowProduct():
            return x @ operands[1]
        case Correlate(offsets, length):
            groups, outputs, channels, taps = operands[1].shape
            return operands[1].reshape((groups, outputs, channels * taps)) @ windows(x, offsets, length)
        case Take():
            return x.take(0, operands[1].cast(INT64))
        case Indicator(count):
            return x.cast(INT64).reshape((*x.shape, 1)).map("Equal", x.graph.count(count))
        case Leaders():
            return indexing.leaders(x, primitive)
        case Gather():
            return indexing.gather(*operands)
        case Scatter():
            return indexing.scatter(x, operands[1], primitive)
        case RunningSum(backwards):
            return (x.cast(FLOAT64) if x.dtype.kind == "f" else x).running_sum(-2, backwards).cast(x.dtype)
        case Solve():
            return matrices.solve(x.expand((*lead, *types[0].shape)), operands[1].expand(shape))
        case Determinant():
            return matrices.determinant(x)
        case Cholesky():
            return matrices.cholesky(x)
        case Operator(name, _, attributes, of_images):
            settings = dict(attributes)
            if of_images:
                x, shape = x.reshape((volume(lead), *types[0].shape)), (volume(lead), *result.shape)
            if name == "MaxRoiPool":
                return _pool_regions(x, operands[1], lead, primitive)
            dtype = INT64 if name in ("ArgMax", "ArgMin") else None
            return x.apply(name, *operands[1:], shape=shape, dtype=dtype, **settings).reshape((*lead, *result.shape))
    raise UnsupportedError(f"the computation {primitive}")


def _positions(graph: Graph, lattice: Lattice) -> Tensor:
    positions = graph.size(lattice.offset).reshape(())
    for axis, (extent, stride) in enumerate(zip(lattice.shape, lattice.strides, strict=True)):
        positions = positions + graph.count(extent, len(lattice.shape) - axis) * stride
    return positions


def windows(x: Tensor, offsets: Shape, length: Extent) -> Tensor:
    """From images (..., channels, cells), what each tap reads: (..., channels * taps, length)."""
    taps = x.take(len(x.shape) - 1, x.graph.sizes(offsets).trailed(1) + x.graph.count(length))
    return taps.reshape((*x.shape[:-2], x.shape[-2] * len(offsets), length))


def _pool_regions(images: Tensor, boxes: Tensor, lead: Shape, pooling: Operator) -> Tensor:
    """ONNX lists the boxes of all images together, each after its image's number."""
    rows, (count, *shape) = volume(lead), pooling.shape
    images = images.expand((rows, *images.shape[1:]))
    owners = boxes.graph.count(rows, 3).cast(boxes.dtype).expand((rows, count, 1))
    listed = concatenate([owners, boxes.expand((*lead, count, 4)).reshape((rows, count, 4))], 2)
    settings = dict(pooling.attributes)
    pooled = images.apply(pooling.name, listed.reshape((rows * count, 5)), shape=(rows * count, *shape), **settings)
    return pooled.reshape((*lead, *pooling.shape))
