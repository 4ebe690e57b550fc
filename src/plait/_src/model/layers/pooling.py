"""Pooling layers."""

from __future__ import annotations

from typing import Any

from plait._src.model.graph.dialects import following_operands
from plait._src.model.graph.dimensions import UNKNOWN_SHAPE, as_dims
from plait._src.model.graph.function import Function
from plait._src.model.layers.constructors import OFF, constructor, per_window_axis
from plait._src.model.layers.wiring import block
from plait._src.model.ops import AVG_POOLING, MAX_POOLING, MAX_UNPOOLING, pooling, unpooling


def _geometry(filter_shape: Any, strides: Any, pad: Any) -> tuple[tuple[Any, ...], ...]:
    window = as_dims(filter_shape)
    return window, per_window_axis(strides, window, "strides"), per_window_axis(pad, window, "pad")


@constructor
@following_operands()
def MaxPooling(filter_shape: Any, strides: Any = 1, pad: Any = OFF, name: str = "") -> Function:
    """The largest value in each window of `filter_shape`, which slides over the last axes."""
    window, steps, padded = _geometry(filter_shape, strides, pad)
    return block("MaxPooling", name, lambda x: pooling(x, MAX_POOLING, window, steps, padded))


@constructor
def AveragePooling(filter_shape: Any, strides: Any = 1, pad: Any = OFF, name: str = "") -> Function:
    """The mean of each window of `filter_shape`, which slides over the last axes. Padding is not counted."""
    window, steps, padded = _geometry(filter_shape, strides, pad)
    return block("AveragePooling", name, lambda x: pooling(x, AVG_POOLING, window, steps, padded))


@constructor
@following_operands()
def GlobalMaxPooling(name: str = "") -> Function:
    """The largest value of each channel. The pooled axes stay, with size 1."""
    return block("GlobalMaxPooling", name, lambda x: pooling(x, MAX_POOLING, UNKNOWN_SHAPE))


@constructor
def GlobalAveragePooling(name: str = "") -> Function:
    """The mean of each channel. The pooled axes stay, with size 1."""
    return block("GlobalAveragePooling", name, lambda x: pooling(x, AVG_POOLING, UNKNOWN_SHAPE))


@constructor
@following_operands()
def MaxUnpooling(filter_shape: Any, strides: Any = 1, pad: Any = False, name: str = "") -> Function:
    """A layer of (x, y) that puts each value of `x` where `MaxPooling` found its maximum in `y`; the rest is 0."""
    window, steps, padded = _geometry(filter_shape, strides, pad)
    return block("MaxUnpooling", name, lambda x, y: unpooling(x, y, MAX_UNPOOLING, window, steps, padded))
