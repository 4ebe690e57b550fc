"""Pooling layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait._src.model.graph.dialects import following_operands
from plait._src.model.graph.dimensions import UNKNOWN_SHAPE, ShapeLike, as_dims
from plait._src.model.graph.function import Function
from plait._src.model.layers.constructors import OFF, constructor, per_window_axis
from plait._src.model.layers.wiring import block
from plait._src.model.ops import AVG_POOLING, MAX_POOLING, MAX_UNPOOLING, pooling, unpooling


def _geometry(filter_shape: Any, strides: Any, pad: Any) -> tuple[tuple[Any, ...], ...]:
    window = as_dims(filter_shape)
    return window, per_window_axis(strides, window, "strides"), per_window_axis(pad, window, "pad")


@constructor
@following_operands()
def MaxPooling(
    filter_shape: ShapeLike, strides: ShapeLike = 1, pad: bool | Sequence[bool] = OFF, name: str = ""
) -> Function:
    """A layer that takes the largest value in each place of a window, which slides over the last axes.

    `default_options` can set `pad`.

    Args:
        filter_shape: The window's size along each of the last axes. One number means one axis, so for an image write
            `(2, 2)`.
        strides: The distance from one window to the next, for all axes or for each. With 1 the windows overlap.
        pad: Whether windows may reach beyond the edges, so that a stride of 1 keeps the size; for all axes or for each.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> pool = P.layers.MaxPooling((2, 2), strides=2)
        >>> pool(P.input_variable((1, 2, 4))).eval([[[[1, 2, 3, 4], [8, 7, 6, 5]]]]).tolist()
        [[[[8.0, 6.0]]]]
    """
    window, steps, padded = _geometry(filter_shape, strides, pad)
    return block("MaxPooling", name, lambda x: pooling(x, MAX_POOLING, window, steps, padded))


@constructor
def AveragePooling(
    filter_shape: ShapeLike, strides: ShapeLike = 1, pad: bool | Sequence[bool] = OFF, name: str = ""
) -> Function:
    """A layer that takes the mean in each place of a window, which slides over the last axes. Padding is not counted.

    `default_options` can set `pad`.

    Args:
        filter_shape: The window's size along each of the last axes. One number means one axis, so for an image write
            `(2, 2)`.
        strides: The distance from one window to the next, for all axes or for each. With 1 the windows overlap.
        pad: Whether windows may reach beyond the edges, so that a stride of 1 keeps the size; for all axes or for each.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> pool = P.layers.AveragePooling(3, pad=True)
        >>> pool(P.input_variable((1, 3))).eval([[[2, 4, 12]]]).round(3).tolist()
        [[[3.0, 6.0, 8.0]]]
    """
    window, steps, padded = _geometry(filter_shape, strides, pad)
    return block("AveragePooling", name, lambda x: pooling(x, AVG_POOLING, window, steps, padded))


@constructor
@following_operands()
def GlobalMaxPooling(name: str = "") -> Function:
    """A layer that takes the largest value of each channel of `(channels, *lengths)`. The lengths stay, with size 1.

    Example:
        >>> P.layers.GlobalMaxPooling()(P.input_variable((2, 2))).eval([[[1, 3], [8, 4]]]).tolist()
        [[[3.0], [8.0]]]
    """
    return block("GlobalMaxPooling", name, lambda x: pooling(x, MAX_POOLING, UNKNOWN_SHAPE))


@constructor
def GlobalAveragePooling(name: str = "") -> Function:
    """A layer that takes the mean of each channel of `(channels, *lengths)`. The lengths stay, with size 1.

    Example:
        >>> P.layers.GlobalAveragePooling()(P.input_variable((2, 2))).eval([[[1, 3], [8, 4]]]).tolist()
        [[[2.0], [6.0]]]
    """
    return block("GlobalAveragePooling", name, lambda x: pooling(x, AVG_POOLING, UNKNOWN_SHAPE))


@constructor
@following_operands()
def MaxUnpooling(
    filter_shape: ShapeLike, strides: ShapeLike = 1, pad: bool | Sequence[bool] = False, name: str = ""
) -> Function:
    """A layer of `(x, y)` that puts each value of `x` where `MaxPooling` found its maximum in `y`; the rest is 0.

    The result has the shape of `y`. `default_options` sets nothing here, not even `pad`.

    Args:
        filter_shape: The size of the pooling's window, along each of the last axes.
        strides: The distance from one of its windows to the next, for all axes or for each.
        pad: Whether the pooling was padded, for all axes or for each.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> y = P.input_variable((1, 4))
        >>> x = P.layers.MaxPooling(2, strides=2)(y)
        >>> P.layers.MaxUnpooling(2, strides=2)(x, y).eval([[[1, 5, 7, 2]]]).tolist()
        [[[0.0, 5.0, 7.0, 0.0]]]
    """
    window, steps, padded = _geometry(filter_shape, strides, pad)
    return block("MaxUnpooling", name, lambda x, y: unpooling(x, y, MAX_UNPOOLING, window, steps, padded))
