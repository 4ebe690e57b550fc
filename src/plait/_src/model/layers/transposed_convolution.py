"""Transposed convolution layers."""

from __future__ import annotations

from typing import Any

from plait._src.model.graph.dimensions import INFERRED, as_dims
from plait._src.model.graph.function import Function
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
    filter_shape: Any,
    num_filters: Any,
    activation: Any = LINEAR,
    init: Any = GLOROT,
    pad: Any = OFF,
    strides: Any = 1,
    sharing: Any = True,
    bias: bool = ON,
    init_bias: Any = ZERO,
    output_shape: Any = None,
    reduction_rank: int = 1,
    dilation: Any = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """Spread each position of an input (channels, *lengths) over a window, add a bias, and activate.

    This is the transpose of `Convolution`, so `strides` enlarge the image. Where several sizes would convolve to the
    input's, `output_shape` (without channels) chooses. `max_temp_mem_size_in_samples` is a tuning hint, and has no
    effect.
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
    filter_shape: Any,
    num_filters: Any,
    activation: Any = LINEAR,
    init: Any = GLOROT,
    pad: Any = OFF,
    strides: Any = 1,
    bias: bool = ON,
    init_bias: Any = ZERO,
    output_shape: Any = None,
    reduction_rank: int = 1,
    dilation: Any = 1,
    name: str = "",
) -> Function:
    """`ConvolutionTranspose` over (channels, length)."""
    window = window_of_rank("ConvolutionTranspose1D", filter_shape, 1)
    settings = activation, init, pad, strides, True, bias, init_bias, output_shape, reduction_rank, dilation
    return ConvolutionTranspose(window, num_filters, *settings, name=name)


@constructor
def ConvolutionTranspose2D(
    filter_shape: Any,
    num_filters: Any,
    activation: Any = LINEAR,
    init: Any = GLOROT,
    pad: Any = OFF,
    strides: Any = 1,
    bias: bool = ON,
    init_bias: Any = ZERO,
    output_shape: Any = None,
    reduction_rank: int = 1,
    dilation: Any = 1,
    name: str = "",
) -> Function:
    """`ConvolutionTranspose` over (channels, height, width)."""
    window = window_of_rank("ConvolutionTranspose2D", filter_shape, 2)
    settings = activation, init, pad, strides, True, bias, init_bias, output_shape, reduction_rank, dilation
    return ConvolutionTranspose(window, num_filters, *settings, name=name)


@constructor
def ConvolutionTranspose3D(
    filter_shape: Any,
    num_filters: Any,
    activation: Any = LINEAR,
    init: Any = GLOROT,
    pad: Any = OFF,
    strides: Any = 1,
    bias: bool = ON,
    init_bias: Any = ZERO,
    output_shape: Any = None,
    reduction_rank: int = 1,
    dilation: Any = 1,
    name: str = "",
) -> Function:
    """`ConvolutionTranspose` over (channels, depth, height, width)."""
    window = window_of_rank("ConvolutionTranspose3D", filter_shape, 3)
    settings = activation, init, pad, strides, True, bias, init_bias, output_shape, reduction_rank, dilation
    return ConvolutionTranspose(window, num_filters, *settings, name=name)
