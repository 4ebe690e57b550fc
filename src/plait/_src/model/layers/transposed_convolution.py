"""Transposed convolution layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait._src.model.graph.dimensions import INFERRED, ShapeLike, as_dims
from plait._src.model.graph.function import Function, LayerLike
from plait._src.model.graph.initializers import InitLike
from plait._src.model.layers.constructors import GLOROT, OFF, ON, ZERO, constructor
from plait._src.model.layers.kernels import (
    Sliding,
    bias_parameter,
    check_supported,
    filter_count,
    insert_axes,
    kernel_parameter,
    window_of_rank,
)
from plait._src.model.layers.wiring import LINEAR, activate, block
from plait._src.model.ops import convolution_transpose


@constructor
def ConvolutionTranspose(
    filter_shape: ShapeLike,
    num_filters: int,
    activation: LayerLike | None = LINEAR,
    init: InitLike = GLOROT,
    pad: bool | Sequence[bool] = OFF,
    strides: ShapeLike = 1,
    sharing: bool | Sequence[bool] = True,
    bias: bool = ON,
    init_bias: InitLike = ZERO,
    output_shape: ShapeLike | None = None,
    reduction_rank: int = 1,
    dilation: ShapeLike = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """Spread each position of an input `(channels, *lengths)` over a window, add a bias, and activate.

    This is the transpose of `Convolution`, so `strides` enlarge the image. An axis of n elements grows to
    `(n - 1) * stride + window`, or with padding to `(n - 1) * stride + 1`.

    `W` is `(channels, num_filters, *filter_shape)`. `b` is `(num_filters, 1, ...)`, with a 1 for each axis of the
    window. `pad`, `strides` and `dilation` take one value for all axes of the window, or one for each.

    `default_options` can set `activation`, `init`, `pad`, `bias` and `init_bias`.

    Args:
        filter_shape: The window's size along each axis over which it slides, without the channels.
        num_filters: The number of output channels.
        activation: A function such as `relu`, applied last.
        init: The first values of `W`: an initializer, a number or an array.
        pad: Whether the convolution that this reverses was padded, which trims the output's edges.
        strides: The distance in the output between the windows of neighbouring inputs.
        sharing: Only True is supported: all positions use the same weights.
        bias: Whether there is a `b`.
        init_bias: The first values of `b`, which may be an array with a number for each filter.
        output_shape: The output's lengths, without the channels. It chooses among the sizes that the same convolution
            would shrink to the input's.
        reduction_rank: 1 if the input has a channel axis, and 0 if it has none.
        dilation: The distance between the elements that a window writes, which widens the window.
        max_temp_mem_size_in_samples: A tuning hint, which has no effect.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> y = P.layers.ConvolutionTranspose((3, 3), 2, strides=2)(P.input_variable((6, 4, 4)))
        >>> y.shape, y.W.shape
        ((2, 9, 9), (6, 2, 3, 3))
    """
    check_supported("ConvolutionTranspose", sharing, reduction_rank)
    sliding = Sliding.of(filter_shape, strides, pad, dilation)
    filters, rank = filter_count(num_filters), len(sliding.window)
    kernel = kernel_parameter((INFERRED if reduction_rank else 1, filters), sliding.window, init)
    offset = bias_parameter(filters, rank, init_bias) if bias else None

    def spread(x: Any) -> Any:
        y = convolution_transpose(
            kernel,
            insert_axes(x, 1 - reduction_rank, rank),
            sliding.strides,
            auto_padding=(False, *sliding.pad),
            output_shape=None if output_shape is None else (filters, *as_dims(output_shape)),
            dilation=sliding.dilation,
        )
        return activate(activation, y if offset is None else y + offset)

    return block("ConvolutionTranspose", name, spread)


@constructor
def ConvolutionTranspose1D(
    filter_shape: ShapeLike,
    num_filters: int,
    activation: LayerLike | None = LINEAR,
    init: InitLike = GLOROT,
    pad: bool | Sequence[bool] = OFF,
    strides: ShapeLike = 1,
    bias: bool = ON,
    init_bias: InitLike = ZERO,
    output_shape: ShapeLike | None = None,
    reduction_rank: int = 1,
    dilation: ShapeLike = 1,
    name: str = "",
) -> Function:
    """Spread each position of an input `(channels, length)` over a window, add a bias, and activate.

    This is the transpose of `Convolution1D`. An axis of n elements grows to `(n - 1) * stride + window`, or with
    padding to `(n - 1) * stride + 1`. `W` is `(channels, num_filters, filter_shape)`, and `b` is `(num_filters, 1)`.

    `default_options` can set `activation`, `init`, `pad`, `bias` and `init_bias`.

    Args:
        filter_shape: The window's length.
        num_filters: The number of output channels.
        activation: A function such as `relu`, applied last.
        init: The first values of `W`: an initializer, a number or an array.
        pad: Whether the convolution that this reverses was padded, which trims the output's edges.
        strides: The distance in the output between the windows of neighbouring inputs.
        bias: Whether there is a `b`.
        init_bias: The first values of `b`, which may be an array with a number for each filter.
        output_shape: The output's lengths, without the channels. It chooses among the sizes that the same convolution
            would shrink to the input's.
        reduction_rank: 1 if the input has a channel axis, and 0 if it has none.
        dilation: The distance between the elements that a window writes, which widens the window.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> repeat = P.layers.ConvolutionTranspose1D(2, 1, init=1, strides=2)
        >>> repeat(P.input_variable((1, 2))).eval([[[3, 5]]]).tolist()
        [[[3.0, 3.0, 5.0, 5.0]]]
    """
    window = window_of_rank("ConvolutionTranspose1D", filter_shape, 1)
    settings = activation, init, pad, strides, True, bias, init_bias, output_shape, reduction_rank, dilation
    return ConvolutionTranspose(window, num_filters, *settings, name=name)


@constructor
def ConvolutionTranspose2D(
    filter_shape: ShapeLike,
    num_filters: int,
    activation: LayerLike | None = LINEAR,
    init: InitLike = GLOROT,
    pad: bool | Sequence[bool] = OFF,
    strides: ShapeLike = 1,
    bias: bool = ON,
    init_bias: InitLike = ZERO,
    output_shape: ShapeLike | None = None,
    reduction_rank: int = 1,
    dilation: ShapeLike = 1,
    name: str = "",
) -> Function:
    """Spread each pixel of an image `(channels, height, width)` over a window, add a bias, and activate.

    This is the transpose of `Convolution2D`. An axis of n elements grows to `(n - 1) * stride + window`, or with
    padding to `(n - 1) * stride + 1`.

    `W` is `(channels, num_filters, *window)`, and `b` is `(num_filters, 1, 1)`. `pad`, `strides` and `dilation` take
    one value for all axes of the window, or one for each.

    `default_options` can set `activation`, `init`, `pad`, `bias` and `init_bias`.

    Args:
        filter_shape: The window's size: one number for all axes, or one for each.
        num_filters: The number of output channels.
        activation: A function such as `relu`, applied last.
        init: The first values of `W`: an initializer, a number or an array.
        pad: Whether the convolution that this reverses was padded, which trims the output's edges.
        strides: The distance in the output between the windows of neighbouring inputs.
        bias: Whether there is a `b`.
        init_bias: The first values of `b`, which may be an array with a number for each filter.
        output_shape: The output's lengths, without the channels. It chooses among the sizes that the same convolution
            would shrink to the input's.
        reduction_rank: 1 if the input has a channel axis, and 0 if it has none.
        dilation: The distance between the elements that a window writes, which widens the window.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> double = P.layers.ConvolutionTranspose2D(3, 2, pad=True, strides=2, output_shape=(8, 8))
        >>> double(P.input_variable((6, 4, 4))).shape
        (2, 8, 8)
    """
    window = window_of_rank("ConvolutionTranspose2D", filter_shape, 2)
    settings = activation, init, pad, strides, True, bias, init_bias, output_shape, reduction_rank, dilation
    return ConvolutionTranspose(window, num_filters, *settings, name=name)


@constructor
def ConvolutionTranspose3D(
    filter_shape: ShapeLike,
    num_filters: int,
    activation: LayerLike | None = LINEAR,
    init: InitLike = GLOROT,
    pad: bool | Sequence[bool] = OFF,
    strides: ShapeLike = 1,
    bias: bool = ON,
    init_bias: InitLike = ZERO,
    output_shape: ShapeLike | None = None,
    reduction_rank: int = 1,
    dilation: ShapeLike = 1,
    name: str = "",
) -> Function:
    """Spread each position of `(channels, depth, height, width)` over a window, add a bias, and activate.

    This is the transpose of `Convolution3D`. An axis of n elements grows to `(n - 1) * stride + window`, or with
    padding to `(n - 1) * stride + 1`.

    `W` is `(channels, num_filters, *window)`, and `b` is `(num_filters, 1, 1, 1)`. `pad`, `strides` and `dilation` take
    one value for all axes of the window, or one for each.

    `default_options` can set `activation`, `init`, `pad`, `bias` and `init_bias`.

    Args:
        filter_shape: The window's size: one number for all axes, or one for each.
        num_filters: The number of output channels.
        activation: A function such as `relu`, applied last.
        init: The first values of `W`: an initializer, a number or an array.
        pad: Whether the convolution that this reverses was padded, which trims the output's edges.
        strides: The distance in the output between the windows of neighbouring inputs.
        bias: Whether there is a `b`.
        init_bias: The first values of `b`, which may be an array with a number for each filter.
        output_shape: The output's lengths, without the channels. It chooses among the sizes that the same convolution
            would shrink to the input's.
        reduction_rank: 1 if the input has a channel axis, and 0 if it has none.
        dilation: The distance between the elements that a window writes, which widens the window.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> P.layers.ConvolutionTranspose3D(2, 1, strides=2)(P.input_variable((4, 2, 3, 3))).shape
        (1, 4, 6, 6)
    """
    window = window_of_rank("ConvolutionTranspose3D", filter_shape, 3)
    settings = activation, init, pad, strides, True, bias, init_bias, output_shape, reduction_rank, dilation
    return ConvolutionTranspose(window, num_filters, *settings, name=name)
