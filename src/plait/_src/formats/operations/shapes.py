"""Operations that rearrange or pick elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait._src.base.errors import GraphError
from plait._src.formats.codes import Op
from plait._src.formats.dictionary import Int32, Shape
from plait._src.formats.operations.table import Stored, Table, from_end, index_of
from plait._src.formats.records import Leaf
from plait._src.formats.terms import Expansion, Input, SecondOutput, Term, term
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.dimensions import as_dims
from plait._src.model.graph.operation import Operation
from plait._src.model.ops.indexing import Gather, OneHot, TopK
from plait._src.model.ops.shapes import PAST_LAST, Reshape, Squeeze, SwapAxes, Transpose
from plait._src.model.ops.slicing import Pad, Slice, Splice

_LEADING = Axis.new_leading_axis()


def _read_bound(axis: Axis) -> int:
    """A file's bounds run from the last axis to the first, so its end is Python's beginning."""
    return 0 if axis == _LEADING else PAST_LAST if index_of(axis) == -1 else index_of(axis) + 1


def _write_bound(bound: int, x: Leaf) -> Axis:
    if bound == PAST_LAST:
        return Axis(-1)
    return from_end(bound - 1, x) if bound else _LEADING if x.shape is None else Axis(-1 - len(x.shape))


def _read_reshape(stored: Stored) -> Reshape:
    begin, end = _read_bound(stored.get("endAxis", _LEADING)), _read_bound(stored.get("beginAxis", Axis(-1)))
    return Reshape(as_dims(stored["newShape"]), begin, end)


def _write_reshape(operation: Reshape, x: Leaf) -> Term:
    begin, end = operation.begin or 0, PAST_LAST if operation.end is None else operation.end
    bounds = {"beginAxis": _write_bound(end, x), "endAxis": _write_bound(begin, x)}
    return term(Op.Reshape, x, newShape=Shape(operation.new_shape), **bounds)


def _write_squeeze(operation: Squeeze, x: Leaf) -> Term:
    axes = {} if operation.over is None else {"axisVec": [from_end(axis, x) for axis in operation.over]}
    return term(Op.Squeeze, x, **axes)


def _read_transposition(stored: Stored) -> Operation:
    if axes := stored.get("axisVec"):
        return Transpose(tuple(index_of(axis) % len(axes) for axis in reversed(axes)))
    return SwapAxes(index_of(stored["axis1"]), index_of(stored["axis2"]))


def _transposed(x: Input, order: Sequence[int]) -> Term:
    return term(Op.TransposeAxes, x, axisVec=[Axis(axis - len(order)) for axis in reversed(order)])


def _read_slice(stored: Stored) -> Slice:
    axes = tuple(map(index_of, stored.listed("axis")))
    has_strides = stored.get("sliceStrides") or stored.get("sliceStridesVec")
    numbers = stored.listed("beginIndex"), stored.listed("endIndex"), has_strides and stored.listed("sliceStrides")
    begins, ends, strides = (tuple(map(int, each or [1] * len(axes))) for each in numbers)
    return Slice(axes, begins, ends, strides)


def _write_slice(operation: Slice, x: Leaf) -> Term:
    numbers = {"beginIndex": operation.begins, "endIndex": operation.ends, "sliceStrides": operation.strides}
    lists: dict[str, list[Any]] = {key: [Int32(n) for n in values] for key, values in numbers.items()}
    lists["axis"] = [from_end(axis, x) for axis in operation.slice_axes]
    if len(operation.slice_axes) == 1:
        return term(Op.Slice, x, **{key: values[0] for key, values in lists.items()})
    return term(Op.Slice, x, **{f"{key}Vec": values for key, values in lists.items()})


def _write_splice(operation: Splice, *operands: Leaf) -> Term:
    shapes = [x.shape for x in operands if x.shape is not None]
    axis = operation.position(shapes) if len(shapes) == len(operands) else operation.axis
    return term(Op.Splice, *operands, axis=_LEADING if axis is None else Axis(axis))


def _read_pad(stored: Stored) -> Pad:
    heads, feet = (tuple(map(int, reversed(stored[key]))) for key in ("paddingHead", "paddingFoot"))
    return Pad(heads, feet, int(stored["paddingMode"]), float(stored["paddingConstantValue"]))


def _write_one_hot(operation: OneHot, x: Leaf) -> Term:
    axis = from_end(operation.axis, x, 1)
    return term(Op.OneHot, x, numClass=operation.classes, oneHotOutputSparse=operation.sparse, onehotAxis=axis)


def _write_gather(operation: Gather, table: Leaf, indices: Leaf) -> Term | Expansion:
    if operation.axis == 0 or (table.shape and operation.axis == -len(table.shape)):
        return term(Op.Gather, indices, table)
    if table.shape is None or indices.shape is None:
        raise GraphError("gather along an axis can be saved only once its operands' shapes are known")
    rank, count, axis = len(table.shape), len(indices.shape), operation.axis % len(table.shape)
    chosen = term(Op.Gather, indices, _transposed(table, [axis, *range(axis), *range(axis + 1, rank)]))
    back = [*range(count, count + axis), *range(count), *range(count + axis, count + rank - 1)]
    return Expansion("GatherOp", _transposed(chosen, back), {"axis": Axis(operation.axis)})


def _write_top_k(operation: TopK, x: Leaf) -> Term | Expansion:
    axis, last = from_end(operation.axis, x), Axis(-1)
    if axis == last:
        return term(Op.TopK, x, axis=last, numItems=operation.count)
    best = term(Op.TopK, term(Op.TransposeAxes, x, axis1=last, axis2=axis), axis=last, numItems=operation.count)
    outputs = (term(Op.TransposeAxes, output, axis1=last, axis2=axis) for output in (best, SecondOutput(best)))
    return Expansion("TopK", term(Op.Combine, *outputs), {"axis": Axis(operation.axis), "numItems": operation.count})


TABLE = Table(
    readers={
        Op.Reshape: _read_reshape,
        Op.Squeeze: lambda stored: Squeeze(tuple(map(index_of, stored.get("axisVec", ()))) or None),
        Op.TransposeAxes: _read_transposition,
        Op.Slice: _read_slice,
        Op.Splice: lambda stored: Splice(None if stored["axis"] == _LEADING else index_of(stored["axis"])),
        Op.Pad: _read_pad,
        Op.OneHot: lambda stored: OneHot(
            int(stored["numClass"]), bool(stored["oneHotOutputSparse"]), index_of(stored["onehotAxis"])
        ),
        Op.Gather: lambda _: Gather(),
        Op.TopK: lambda stored: TopK(int(stored["numItems"]), index_of(stored["axis"])),
    },
    writers={
        Reshape: _write_reshape,
        Squeeze: _write_squeeze,
        Transpose: lambda op, x: _transposed(x, op.order if x.shape is None else op.order_for(x.shape)),
        SwapAxes: lambda op, x: term(Op.TransposeAxes, x, axis1=from_end(op.first, x), axis2=from_end(op.second, x)),
        Slice: _write_slice,
        Splice: _write_splice,
        Pad: lambda op, x: term(Op.Pad, x, **op.attributes() | {"paddingConstantValue": float(op.value)}),
        OneHot: _write_one_hot,
        Gather: _write_gather,
        TopK: _write_top_k,
    },
    blocks={"GatherOp": lambda block: [Gather(index_of(block["axis"]))]},
)
