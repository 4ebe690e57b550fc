"""Quantised numbers as real ones, so that they can be tuned.

Stored integers become a parameter that holds the numbers which they stand for. Values that are quantised while the
model runs are rounded as the file says, and their derivative is that of the unrounded value.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from plait._src.engine.ir.sizes import volume
from plait._src.engine.ir.types import Array, DType
from plait._src.formats.onnx.importing import sizes
from plait._src.formats.onnx.importing.arrays import arange, reduced, reshape, take
from plait._src.formats.onnx.importing.shared import Model
from plait._src.formats.onnx.importing.tensors import Tensor, elements, is_known, replaced, retyped
from plait._src.formats.onnx.importing.weights import is_weight
from plait._src.model.graph.stored import Parameter

UINT8 = np.dtype(np.uint8)
_ELEMENTS_FOR_A_NODE = 4096
"""What a further copy of a weight counts as, towards the limit on repeated nodes."""


@dataclass(frozen=True)
class Grid:
    """The integer q stands for (q - zero) * scale.

    A vector of scales or zeros has an entry for each index along `axis`. With a `block` they have the tensor's rank,
    and an entry for each run of that many indices. Without an axis they broadcast as they are.
    """

    scale: Tensor
    zero: Tensor | None = None
    axis: int | None = None
    block: int = 0

    def spread(self, setting: Tensor, x: Tensor) -> Tensor:
        """The scale or the zero point, as real numbers that broadcast against `x`."""
        # Training must not move a scale away from the integers that were made for it.
        setting = retyped(setting.frozen, self.scale.dtype)
        if volume(setting.shape) == 1:
            return reshape(setting, ())
        if self.axis is None:
            return setting
        axis = x.axis(self.axis)
        if self.block:
            return take(setting, arange(x.shape[axis]).map("floor_divide", self.block), axis)
        return reshape(setting, replaced((1,) * x.rank, axis, volume(setting.shape)))

    def spread_array(self, setting: Tensor, x: Tensor) -> Array:
        """Like `spread`, where all is known."""
        array = elements(setting).astype(self.scale.dtype)
        if array.size == 1:
            return array.reshape(())
        if self.axis is None:
            return array
        axis = x.axis(self.axis)
        if self.block:
            return array.take(np.arange(elements(x).shape[axis]) // self.block, axis)
        return array.reshape(sizes.declared(replaced((1,) * x.rank, axis, array.size)))


def as_steps(model: Model, x: Tensor, dtype: DType) -> Tensor:
    """Integers as real numbers, with the derivative that they had before they were rounded."""
    return retyped(model.differentiable.get(x, x), dtype)


def as_integers(model: Model, steps: Tensor, dtype: DType) -> Tensor:
    """The inverse of `as_steps`."""
    integers = retyped(steps, dtype)
    model.differentiable[integers] = steps
    return integers


def dequantized(model: Model, x: Tensor, grid: Grid) -> Tensor:
    if (weight := _as_weight(model, x, grid)) is not None:
        return weight
    steps = as_steps(model, x, grid.scale.dtype)
    if grid.zero is not None:
        steps = steps - grid.spread(grid.zero, x)
    return steps * grid.spread(grid.scale, x)


def _as_weight(model: Model, x: Tensor, grid: Grid) -> Tensor | None:
    """One parameter serves all that read the integers alike, so tied weights stay tied."""
    if x not in model.names or not all(is_known(each) for each in (grid.scale, grid.zero) if each is not None):
        return None
    name, scale = model.names[x], grid.spread_array(grid.scale, x)
    zero = np.zeros((), scale.dtype) if grid.zero is None else grid.spread_array(grid.zero, x)
    key, known = (scale.shape, scale.tobytes(), zero.shape, zero.tobytes()), model.dequantized.setdefault(x, {})
    if key not in known:
        if known:
            model.spend(elements(x).size // _ELEMENTS_FOR_A_NODE)
        steps = elements(x).astype(scale.dtype) - np.broadcast_to(zero, elements(x).shape)
        array = np.asarray(steps * np.broadcast_to(scale, steps.shape))
        known[key] = None
        if is_weight(name, array):
            known[key] = Tensor(x.shape, array.dtype, Parameter(init=array, dtype=array.dtype, name=name))
    return known[key]


def _with_value(x: Tensor, rounded: Tensor) -> Tensor:
    """`rounded`, with the derivative of `x`. The sum is exact, since the two are close."""
    return x + (rounded - x).map("stop_gradient")


def quantized(model: Model, x: Tensor, grid: Grid, dtype: DType) -> Tensor:
    """A value that the range cuts off has no derivative."""
    limits, steps = np.iinfo(dtype), retyped(x, grid.scale.dtype) / grid.spread(grid.scale, x)
    zero = None if grid.zero is None else grid.spread(grid.zero, x)
    low, high = (n if zero is None else n - zero for n in (limits.min, limits.max))
    steps = steps.map("maximum", low, ties="first").map("minimum", high, ties="first")
    steps = _with_value(steps, steps.map("rint"))
    return as_integers(model, steps if zero is None else steps + zero, dtype)


def quantized_by_range(model: Model, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """As bytes whose range is that of all the elements and zero. Gives them, their scale and their zero point."""
    low = _extreme(x, "min").map("minimum", 0)
    span = _extreme(x, "max").map("maximum", 0) - low
    scale = span.select(span / 255, 1)
    zero = (-low / scale).clip(0, 255).map("rint")
    steps = x / scale
    rounded = steps.map("rint").clip(-zero, 255 - zero)
    return as_integers(model, _with_value(steps, rounded) + zero, UINT8), scale, retyped(zero, UINT8)


def _extreme(x: Tensor, function: str) -> Tensor:
    """Of each sample first, so that the batch need not be unpacked."""
    x = x.map("stop_gradient")
    if x.batch is not None and x.rank > 1:
        x = reduced(x, function, [axis for axis in range(x.rank) if axis != x.batch])
    return reshape(reduced(x, function, range(x.rank)), ())


def rounded_to_bytes(model: Model, x: Tensor) -> Tensor:
    """What is left of `x` after dynamic quantisation."""
    integers, scale, zero = quantized_by_range(model, x)
    return dequantized(model, integers, Grid(scale, zero))
