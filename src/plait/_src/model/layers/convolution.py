"""Convolution layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait._src.base.errors import ArgumentError
from plait._src.engine.ir.retiming import Ticks
from plait._src.model.graph.dimensions import INFERRED, ShapeLike
from plait._src.model.graph.function import Function, LayerLike, apply
from plait._src.model.graph.initializers import InitLike
from plait._src.model.layers.constructors import GLOROT, OFF, ON, ZERO, constructor
from plait._src.model.layers.kernels import (
    Sliding,
    bias_parameter,
    check_supported,
    filter_count,
    insert_axes,
    kernel_parameter,
    remove_axes,
    window_of_rank,
)
from plait._src.model.layers.wiring import LINEAR, activate, block
from plait._src.model.ops import convolution, sequence, splice
from plait._src.model.ops.sequence.retiming import Resample


@constructor
def Convolution(
    filter_shape: ShapeLike,
    num_filters: int | None = None,
    sequential: bool = False,
    activation: LayerLike | None = LINEAR,
    init: InitLike = GLOROT,
    pad: bool | Sequence[bool] = OFF,
    strides: ShapeLike = 1,
    sharing: bool | Sequence[bool] = True,
    bias: bool = ON,
    init_bias: InitLike = ZERO,
    reduction_rank: int = 1,
    transpose_weight: bool = False,
    dilation: ShapeLike = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    op_name: str = "Convolution",
    name: str = "",
) -> Function:
    """Slide kernels over the last axes of an input `(channels, *lengths)`, add a bias, and activate.

    The output is `(num_filters, *new_lengths)`. `W` is `(num_filters, channels // groups, *filter_shape)`, and is not
    flipped. `b` is `(num_filters, 1, ...)`, with a 1 for each axis of the window. `pad`, `strides` and `dilation` take
    one value for all axes of the window, or one for each.

    `default_options` can set `activation`, `init`, `pad`, `bias` and `init_bias`.

    Args:
        filter_shape: The window's size along each axis over which it slides, without the channels.
        num_filters: The number of output channels. With None there is one filter, and the output has no channel axis.
        sequential: Whether the window's first axis runs along the sequence. A stride there counts from the first
            window.
        activation: A function such as `relu`, applied last.
        init: The first values of `W`: an initializer, a number or an array.
        pad: Whether zeros surround the input, so that a stride of 1 keeps its size. Otherwise only whole windows count.
        strides: The distance from one window to the next.
        sharing: Only True is supported: all positions use the same weights.
        bias: Whether there is a `b`.
        init_bias: The first values of `b`, which may be an array with a number for each filter.
        reduction_rank: 1 if the input has a channel axis, and 0 if it has none.
        transpose_weight: Only False is supported.
        dilation: The distance between the elements that a window reads.
        groups: The number of equal groups of filters, each of which sees only its own share of the channels.
        max_temp_mem_size_in_samples: A tuning hint, which has no effect.
        op_name: Accepted for CNTK's scripts, and has no effect.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> y = P.layers.Convolution((3, 3), 8)(P.input_variable((2, 10, 10)))
        >>> y.shape, y.W.shape
        ((8, 8, 8), (8, 2, 3, 3))
        >>> sums = P.layers.Convolution(3, sequential=True, init=1, pad=True, reduction_rank=0)
        >>> sums(P.sequence.input_variable(())).eval([[1, 2, 3, 4]])[0].tolist()
        [3.0, 6.0, 9.0, 7.0]
    """
    check_supported("Convolution", sharing, reduction_rank, transpose_weight)
    sliding = Sliding.of(filter_shape, strides, pad, dilation)
    if callable(sequential):
        raise ArgumentError("the third argument of Convolution is `sequential`", hint="Write activation=... instead.")
    filters = filter_count(num_filters or 1)
    rank = len(sliding.window)
    along = 1 if sequential else 0  # How many of the window's axes run along the sequence.
    unwanted = 0 if num_filters else 1  # The output's channel axis.
    kernel = kernel_parameter((filters, INFERRED if reduction_rank else 1), sliding.window, init)
    offset = bias_parameter(filters, rank, init_bias) if bias else None
    padded = (False,) * (1 + along) + sliding.pad[along:]
    gaps = (1,) * along + sliding.dilation[along:]
    steps = (1,) * along + sliding.strides[along:]

    def convolve(x: Any) -> Any:
        x = insert_axes(x, 1 - reduction_rank + along, rank - along)
        if sequential:
            x = _stack_neighbours(x, sliding)
        y = convolution(kernel, x, steps, auto_padding=padded, dilation=gaps, groups=groups)
        y = y if offset is None else y + offset
        return activate(activation, remove_axes(y, along + unwanted, rank - along))

    return block("Convolution", name, convolve)


def _stack_neighbours(x: Any, sliding: Sliding) -> Any:
    """Gather the frames under the window on its first axis. Without padding, only whole windows stay."""
    reach = (sliding.window[0] - 1) * sliding.dilation[0]
    before = reach // 2
    frames = [sequence.delay(x, time_step=before - tap) for tap in range(0, reach + 1, sliding.dilation[0])]
    stacked = splice(*frames, axis=-len(sliding.window))
    if reach and not sliding.pad[0]:
        stacked = sequence.slice(stacked, before, before - reach)
    if sliding.strides[0] == 1:
        return stacked
    return apply(Resample(Ticks(first=0, stride=sliding.strides[0], period=1, beyond=0)), stacked)


@constructor
def SequentialConvolution(
    filter_shape: ShapeLike,
    num_filters: int | None = None,
    activation: LayerLike | None = LINEAR,
    init: InitLike = GLOROT,
    pad: bool | Sequence[bool] = OFF,
    strides: ShapeLike = 1,
    sharing: bool | Sequence[bool] = True,
    bias: bool = ON,
    init_bias: InitLike = ZERO,
    reduction_rank: int = 1,
    transpose_weight: bool = False,
    dilation: ShapeLike = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    op_name: str = "Convolution",
    name: str = "",
) -> Function:
    """A convolution whose window's first axis runs along the sequence. The output has a new sequence axis.

    Each frame is `(channels, *lengths)`, with a length for each further axis of the window, and becomes
    `(num_filters, *new_lengths)`. `W` is `(num_filters, channels // groups, *filter_shape)`. `b` is
    `(num_filters, 1, ...)`, with a 1 for each further axis. `pad`, `strides` and `dilation` take one value for all axes
    of the window, or one for each.

    Padded windows are centred on the sequence, so with a stride above 2 their places depend on its length, and the
    layer cannot be streamed. Those of `Convolution(sequential=True)` start at the first frame, whatever the stride.

    `default_options` can set `activation`, `init`, `pad`, `bias` and `init_bias`.

    Args:
        filter_shape: The window's size: first in frames, then along each axis of a frame but the channels.
        num_filters: The number of output channels. With None there is one filter, and the output has no channel axis.
        activation: A function such as `relu`, applied last.
        init: The first values of `W`: an initializer, a number or an array.
        pad: Whether zeros surround the input, so that a stride of 1 keeps its size. Otherwise only whole windows count.
        strides: The distance from one window to the next.
        sharing: Only True is supported: all positions use the same weights.
        bias: Whether there is a `b`.
        init_bias: The first values of `b`, which may be an array with a number for each filter.
        reduction_rank: 1 if the input has a channel axis, and 0 if it has none.
        transpose_weight: Only False is supported.
        dilation: The distance between the elements that a window reads.
        groups: The number of equal groups of filters, each of which sees only its own share of the channels.
        max_temp_mem_size_in_samples: A tuning hint, which has no effect.
        op_name: Accepted for CNTK's scripts, and has no effect.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> y = P.layers.SequentialConvolution(3, 8, pad=True, strides=2)(P.sequence.input_variable(5))
        >>> y.W.shape, y.eval([np.ones((10, 5))])[0].shape
        ((8, 5, 3), (5, 8))
    """
    check_supported("SequentialConvolution", sharing, reduction_rank, transpose_weight)
    sliding = Sliding.of(filter_shape, strides, pad, dilation)
    filters = filter_count(num_filters or 1)
    rank = len(sliding.window) - 1
    kernel = kernel_parameter((filters, INFERRED if reduction_rank else 1), sliding.window, init)
    offset = bias_parameter(filters, rank, init_bias) if bias else None

    def convolve(x: Any) -> Any:
        x = insert_axes(x, 1 - reduction_rank, rank)
        y = convolution(
            kernel,
            x,
            sliding.strides,
            auto_padding=sliding.pad,
            sequential=True,
            dilation=sliding.dilation,
            groups=groups,
        )
        y = y if offset is None else y + offset
        return activate(activation, remove_axes(y, 0 if num_filters else 1, rank))

    return block("Convolution", name, convolve)


@constructor
def Convolution1D(
    filter_shape: ShapeLike,
    num_filters: int | None = None,
    activation: LayerLike | None = LINEAR,
    init: InitLike = GLOROT,
    pad: bool | Sequence[bool] = OFF,
    strides: ShapeLike = 1,
    bias: bool = ON,
    init_bias: InitLike = ZERO,
    reduction_rank: int = 1,
    dilation: ShapeLike = 1,
    name: str = "",
) -> Function:
    """Slide kernels along an input `(channels, length)`, add a bias, and activate.

    The output is `(num_filters, new_length)`. `W` is `(num_filters, channels, filter_shape)`, and `b` is
    `(num_filters, 1)`. The length is a static axis: to slide along a sequence, use `Convolution(sequential=True)`.

    `default_options` can set `activation`, `init`, `pad`, `bias` and `init_bias`.

    Args:
        filter_shape: The window's length.
        num_filters: The number of output channels. With None there is one filter, and the output has no channel axis.
        activation: A function such as `relu`, applied last.
        init: The first values of `W`: an initializer, a number or an array.
        pad: Whether zeros surround the input, so that a stride of 1 keeps its size. Otherwise only whole windows count.
        strides: The distance from one window to the next.
        bias: Whether there is a `b`.
        init_bias: The first values of `b`, which may be an array with a number for each filter.
        reduction_rank: 1 if the input has a channel axis, and 0 if it has none.
        dilation: The distance between the elements that a window reads.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> differences = P.layers.Convolution1D(2, 1, init=[[[-1, 1]]])
        >>> differences(P.input_variable((1, 4))).eval([[[1, 4, 9, 16]]]).tolist()
        [[[3.0, 5.0, 7.0]]]
    """
    window = window_of_rank("Convolution1D", filter_shape, 1)
    settings = activation, init, pad, strides, True, bias, init_bias, reduction_rank
    return Convolution(window, num_filters, False, *settings, dilation=dilation, name=name)


@constructor
def Convolution2D(
    filter_shape: ShapeLike,
    num_filters: int | None = None,
    activation: LayerLike | None = LINEAR,
    init: InitLike = GLOROT,
    pad: bool | Sequence[bool] = OFF,
    strides: ShapeLike = 1,
    bias: bool = ON,
    init_bias: InitLike = ZERO,
    reduction_rank: int = 1,
    dilation: ShapeLike = 1,
    groups: int = 1,
    name: str = "",
) -> Function:
    """Slide kernels over an image `(channels, height, width)`, add a bias, and activate.

    The output is `(num_filters, new_height, new_width)`. `W` is `(num_filters, channels // groups, *window)`, and `b`
    is `(num_filters, 1, 1)`. `pad`, `strides` and `dilation` take one value for all axes of the window, or one for
    each.

    `default_options` can set `activation`, `init`, `pad`, `bias` and `init_bias`.

    Args:
        filter_shape: The window's size: one number for all axes, or one for each.
        num_filters: The number of output channels. With None there is one filter, and the output has no channel axis.
        activation: A function such as `relu`, applied last.
        init: The first values of `W`: an initializer, a number or an array.
        pad: Whether zeros surround the input, so that a stride of 1 keeps its size. Otherwise only whole windows count.
        strides: The distance from one window to the next.
        bias: Whether there is a `b`.
        init_bias: The first values of `b`, which may be an array with a number for each filter.
        reduction_rank: 1 if the input has a channel axis, and 0 if it has none.
        dilation: The distance between the elements that a window reads.
        groups: The number of equal groups of filters, each of which sees only its own share of the channels.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> image = P.input_variable((3, 32, 32))
        >>> y = P.layers.Convolution2D(5, 16, P.relu)(image)
        >>> y.shape, y.W.shape
        ((16, 28, 28), (16, 3, 5, 5))
        >>> P.layers.Convolution2D(5, 16, pad=True, strides=2)(image).shape
        (16, 16, 16)
    """
    window = window_of_rank("Convolution2D", filter_shape, 2)
    settings = activation, init, pad, strides, True, bias, init_bias, reduction_rank
    return Convolution(window, num_filters, False, *settings, dilation=dilation, groups=groups, name=name)


@constructor
def Convolution3D(
    filter_shape: ShapeLike,
    num_filters: int | None = None,
    activation: LayerLike | None = LINEAR,
    init: InitLike = GLOROT,
    pad: bool | Sequence[bool] = OFF,
    strides: ShapeLike = 1,
    bias: bool = ON,
    init_bias: InitLike = ZERO,
    reduction_rank: int = 1,
    dilation: ShapeLike = 1,
    groups: int = 1,
    name: str = "",
) -> Function:
    """Slide kernels over a volume `(channels, depth, height, width)`, add a bias, and activate.

    The output has `num_filters` channels. `W` is `(num_filters, channels // groups, *window)`, and `b` is
    `(num_filters, 1, 1, 1)`. `pad`, `strides` and `dilation` take one value for all axes of the window, or one for
    each.

    `default_options` can set `activation`, `init`, `pad`, `bias` and `init_bias`.

    Args:
        filter_shape: The window's size: one number for all axes, or one for each.
        num_filters: The number of output channels. With None there is one filter, and the output has no channel axis.
        activation: A function such as `relu`, applied last.
        init: The first values of `W`: an initializer, a number or an array.
        pad: Whether zeros surround the input, so that a stride of 1 keeps its size. Otherwise only whole windows count.
        strides: The distance from one window to the next.
        bias: Whether there is a `b`.
        init_bias: The first values of `b`, which may be an array with a number for each filter.
        reduction_rank: 1 if the input has a channel axis, and 0 if it has none.
        dilation: The distance between the elements that a window reads.
        groups: The number of equal groups of filters, each of which sees only its own share of the channels.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> y = P.layers.Convolution3D((2, 3, 3), 4)(P.input_variable((1, 5, 8, 8)))
        >>> y.shape, y.W.shape
        ((4, 4, 6, 6), (4, 1, 2, 3, 3))
    """
    window = window_of_rank("Convolution3D", filter_shape, 3)
    settings = activation, init, pad, strides, True, bias, init_bias, reduction_rank
    return Convolution(window, num_filters, False, *settings, dilation=dilation, groups=groups, name=name)
