"""Convolution layers."""

from __future__ import annotations

from typing import Any

from plait._src.base.errors import ArgumentError
from plait._src.engine.ir.retiming import Ticks
from plait._src.model.graph.dimensions import INFERRED
from plait._src.model.graph.function import Function, apply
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
    filter_shape: Any,
    num_filters: Any = None,
    sequential: bool = False,
    activation: Any = LINEAR,
    init: Any = GLOROT,
    pad: Any = OFF,
    strides: Any = 1,
    sharing: Any = True,
    bias: bool = ON,
    init_bias: Any = ZERO,
    reduction_rank: int = 1,
    transpose_weight: bool = False,
    dilation: Any = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    op_name: str = "Convolution",
    name: str = "",
) -> Function:
    """Slide `num_filters` kernels over the last axes of an input (channels, *lengths), add a bias, and activate.

    With `reduction_rank=0` the input has no channel axis, and without `num_filters` the output has none. With
    `sequential`, the window's first axis runs along the sequence, and a stride there counts from the first window.
    `init_bias` may have a number for each filter. `max_temp_mem_size_in_samples` and `op_name` have no effect.
    """
    check_supported("Convolution", sharing, reduction_rank, transpose_weight)
    sliding = Sliding.of(filter_shape, strides, pad, dilation)
    if callable(sequential):
        raise ArgumentError("the third argument of Convolution is `sequential`", hint="Write activation=... instead.")
    filters, rank, along = filter_count(num_filters or 1), len(sliding.window), int(sequential)
    kernel = kernel_parameter((filters, INFERRED if reduction_rank else 1), sliding.window, init)
    offset = bias_parameter(filters, rank, init_bias) if bias else None
    padded, gaps = (False,) * (1 + along) + sliding.pad[along:], (1,) * along + sliding.dilation[along:]
    steps = (1,) * along + sliding.strides[along:]

    def convolve(x: Any) -> Any:
        x = insert_axes(x, 1 - reduction_rank + along, rank - along)
        if sequential:
            x = _stack_neighbours(x, sliding)
        y = convolution(kernel, x, steps, auto_padding=padded, dilation=gaps, groups=groups)
        y = y if offset is None else y + offset
        return activate(activation, remove_axes(y, along + (not num_filters), rank - along))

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
    filter_shape: Any,
    num_filters: Any = None,
    activation: Any = LINEAR,
    init: Any = GLOROT,
    pad: Any = OFF,
    strides: Any = 1,
    sharing: Any = True,
    bias: bool = ON,
    init_bias: Any = ZERO,
    reduction_rank: int = 1,
    transpose_weight: bool = False,
    dilation: Any = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    op_name: str = "Convolution",
    name: str = "",
) -> Function:
    """Like `Convolution`, with the window's first axis along the sequence. The output has a new sequence axis.

    Padded windows are centred on the sequence, so with a stride above 2 their places depend on its length, and the
    layer cannot be streamed. Those of `Convolution(sequential=True)` start at the first frame, whatever the stride.
    """
    check_supported("SequentialConvolution", sharing, reduction_rank, transpose_weight)
    sliding = Sliding.of(filter_shape, strides, pad, dilation)
    filters, rank = filter_count(num_filters or 1), len(sliding.window) - 1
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
        return activate(activation, remove_axes(y, int(not num_filters), rank))

    return block("Convolution", name, convolve)


@constructor
def Convolution1D(
    filter_shape: Any,
    num_filters: Any = None,
    activation: Any = LINEAR,
    init: Any = GLOROT,
    pad: Any = OFF,
    strides: Any = 1,
    bias: bool = ON,
    init_bias: Any = ZERO,
    reduction_rank: int = 1,
    dilation: Any = 1,
    name: str = "",
) -> Function:
    """`Convolution` over (channels, length)."""
    window = window_of_rank("Convolution1D", filter_shape, 1)
    settings = activation, init, pad, strides, True, bias, init_bias, reduction_rank
    return Convolution(window, num_filters, False, *settings, dilation=dilation, name=name)


@constructor
def Convolution2D(
    filter_shape: Any,
    num_filters: Any = None,
    activation: Any = LINEAR,
    init: Any = GLOROT,
    pad: Any = OFF,
    strides: Any = 1,
    bias: bool = ON,
    init_bias: Any = ZERO,
    reduction_rank: int = 1,
    dilation: Any = 1,
    groups: int = 1,
    name: str = "",
) -> Function:
    """`Convolution` over (channels, height, width). One number for `filter_shape` serves all axes."""
    window = window_of_rank("Convolution2D", filter_shape, 2)
    settings = activation, init, pad, strides, True, bias, init_bias, reduction_rank
    return Convolution(window, num_filters, False, *settings, dilation=dilation, groups=groups, name=name)


@constructor
def Convolution3D(
    filter_shape: Any,
    num_filters: Any = None,
    activation: Any = LINEAR,
    init: Any = GLOROT,
    pad: Any = OFF,
    strides: Any = 1,
    bias: bool = ON,
    init_bias: Any = ZERO,
    reduction_rank: int = 1,
    dilation: Any = 1,
    groups: int = 1,
    name: str = "",
) -> Function:
    """`Convolution` over (channels, depth, height, width). One number for `filter_shape` serves all axes."""
    window = window_of_rank("Convolution3D", filter_shape, 3)
    settings = activation, init, pad, strides, True, bias, init_bias, reduction_rank
    return Convolution(window, num_filters, False, *settings, dilation=dilation, groups=groups, name=name)
