"""Cutting, joining and reshaping."""

from __future__ import annotations

from typing import Any

from plait._src.cntk.brainscript.language.builtins import Size
from plait._src.cntk.brainscript.library.leaves import is_planar
from plait._src.cntk.brainscript.library.nodes import operation
from plait._src.cntk.brainscript.library.shapes import (
    Misfit,
    along,
    flat,
    on_one_axis,
    python_shape,
    with_rank,
    written,
)
from plait._src.formats.legacy.formulas import MOST_REPEATS
from plait._src.model import ops
from plait._src.model.graph.variable import Variable
from plait._src.model.ops import sequence


@operation("Slice")
def slice_axis(beginIndex: int, endIndex: int, input: Variable, *, axis: int = 1) -> Any:
    if axis == -1:
        return sequence.slice(input, beginIndex, endIndex) if beginIndex or endIndex else input
    x, position = along(input, axis)
    size = x.shape[position]
    first, last = beginIndex + size * (beginIndex < 0), endIndex + size * (endIndex <= 0)
    if not 0 <= first < last <= size:
        raise Misfit(f"it cannot take {beginIndex} up to {endIndex} from axis {axis} of {written(x.shape)}")
    return ops.slice(x, position, first, last)


@operation("RowSlice", kind="Slice")
def row_slice(beginIndex: int, numRows: Size, input: Variable) -> Any:
    return slice_axis(beginIndex, beginIndex + numRows, input)


@operation("RowStack", "Splice")
def splice(inputs: list[Variable], *, axis: int = 1) -> Any:
    if not inputs:
        raise Misfit("it is given nothing to join")
    position = along(inputs[0], axis)[1]
    for other in range(1, max(len(x.shape) for x in inputs) + 1):
        if other != axis and len({x.shape[-other] for x in inputs if len(x.shape) >= other} - {1}) > 1:
            shapes = " and ".join(dict.fromkeys(written(x.shape) for x in inputs))
            raise Misfit(f"it cannot join {shapes} along axis {axis}: they differ in axis {other}")
    return ops.splice(*on_one_axis(*inputs), axis=position) if len(inputs) > 1 else with_rank(inputs[0], axis)


@operation("RowRepeat")
def row_repeat(input: Variable, numRepeats: Size) -> Any:
    if not 1 <= numRepeats <= MOST_REPEATS:
        raise Misfit(f"numRepeats is {numRepeats}, but it must be from 1 to {MOST_REPEATS:,}")
    return splice([input] * numRepeats, axis=max(len(input.shape), 1))


@operation("NewReshape", kind="Reshape")
def reshape(input: Variable, dims: list[Size], *, beginAxis: Size = 0, endAxis: Size = 0) -> Any:
    """The bounds are counted from Python's last axis, so they still hold when a beam adds a first one."""
    begin = max(beginAxis, 1)
    if 0 < endAxis < begin:
        raise Misfit(f"endAxis is {endAxis}, which is before beginAxis")
    x = with_rank(input, max(begin, endAxis) - 1)
    if endAxis == 1:
        return ops.reshape(x, (*x.shape, *python_shape(dims)))
    return ops.reshape(x, python_shape(dims), 1 - endAxis if endAxis else None, 1 - begin or None)


@operation("ReshapeDimension", kind="Reshape")
def reshape_dimension(x: Variable, axis: int, dims: list[Size]) -> Any:
    return reshape(along(x, axis)[0], dims, beginAxis=axis, endAxis=axis + 1)


@operation("SplitDimension", kind="Reshape")
def split_dimension(x: Variable, axis: int, N: Size) -> Any:
    return reshape_dimension(x, axis, [0, N])


@operation("FlattenDimensions", kind="Reshape")
def flatten_dimensions(x: Variable, axis: int, count: Size) -> Any:
    return reshape(along(x, axis)[0], [0], beginAxis=axis, endAxis=axis + count)


@operation("Reshape", kind="LegacyReshape")
def legacy_reshape(
    input: Variable,
    numRows: Size,
    *,
    imageWidth: Size = 0,
    imageHeight: Size = 0,
    imageChannels: Size = 0,
    imageLayout: str = "HWC",
) -> Any:
    if numRows not in (0, flat(input).shape[0]):
        raise Misfit(
            f"regrouping steps of {written(input.shape)} into steps of {numRows} is not supported",
            hint="To change the shape of each step, use NewReshape.",
        )
    if not (imageWidth or imageHeight or imageChannels):
        return flat(input)
    plane = [imageWidth, imageHeight]
    return reshape(input, [*plane, imageChannels] if is_planar(imageLayout) else [imageChannels, *plane])


@operation("TransposeDimensions")
def transpose_dimensions(x: Variable, axis1: int, axis2: int) -> Any:
    x, first = along(x, axis1)
    x, second = along(x, axis2)
    return ops.swapaxes(x, first, second)


@operation("Transpose", kind="TransposeDimensions")
def transpose(x: Variable) -> Any:
    return transpose_dimensions(x, 1, 2)
