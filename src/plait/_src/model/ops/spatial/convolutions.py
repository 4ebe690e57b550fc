"""Convolution, as users call it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, ShapeError, UnsupportedError, entry_point
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.dialects import spoken_dialect
from plait._src.model.graph.dimensions import INFERRED
from plait._src.model.graph.function import Function, apply
from plait._src.model.graph.operation import Operation
from plait._src.model.ops.composing import block
from plait._src.model.ops.shapes import reshape
from plait._src.model.ops.spatial.filters import UNSPECIFIED, Convolution, ConvolutionTranspose
from plait._src.model.ops.spatial.operands import shape_if_known
from plait._src.model.ops.spatial.sequential import SequenceConvolution
from plait._src.model.ops.spatial.windows import Sliding, flags, whole_numbers


def _settings(strides: Any, sharing: Any, auto_padding: Any, dilation: Any, reduction_rank: int) -> Sliding:
    if not all(flags("sharing", sharing)):
        raise UnsupportedError("sharing=False, a separate kernel for each position, is not supported")
    if reduction_rank not in (0, 1):
        raise ArgumentError(f"reduction_rank must be 1, or 0 for data without channels, not {reduction_rank!r}")
    steps, gaps = whole_numbers("strides", strides), whole_numbers("dilation", dilation)
    return Sliding(steps, flags("auto_padding", auto_padding), dilation=gaps)


def _rank(kernel: Dims | None, image: Dims | None, reduction_rank: int, sequential: bool = False) -> int | None:
    """How many axes the kernel slides along, channels and time included. None if it is too early to tell."""
    if image is not None:
        rank = len(image) + 1 - reduction_rank + sequential
        fits = kernel is None or len(kernel) + 1 - reduction_rank - rank in (0, 1)
        return rank if fits and rank > sequential else None
    return None if kernel is None else len(kernel) - reduction_rank


def _without_channel_padding(sliding: Sliding, rank: int) -> Sliding:
    """Settings that leave the channels alone, unless they have a stride of their own."""
    spread = sliding.spread(rank - 1, rank)
    return spread if len(sliding.strides) == rank else replace(spread, auto_padding=(False, *spread.auto_padding[1:]))


def _without_unasked_padding(whole: Convolution) -> Convolution:
    """For a kernel that spans the channels, which `auto_padding` reached only by repeating its first value."""
    pads_channels, *others = whole.sliding.auto_padding
    if not pads_channels or whole.sliding.strides[0] >= whole.kernel_shape[0] * whole.groups:
        return whole
    if spoken_dialect().is_cntk:
        return replace(whole, pads_channels_unasked=True)
    return replace(whole, sliding=replace(whole.sliding, auto_padding=(False, *others)))


def _with_one_channel(
    op_name: str, operation: Operation, kernel: Any, kernel_axis: int, image: Any, name: str
) -> Function:
    def body(weights: Any, x: Any) -> Function:
        return apply(operation, reshape(weights, (1,), kernel_axis, kernel_axis), reshape(x, (1,), 0, 0))

    return block(op_name, body, kernel, image, name=name)


@entry_point
def convolution(
    convolution_map: Any,
    operand: Any,
    strides: Any = (1,),
    sharing: Sequence[bool] = [True],
    auto_padding: Sequence[bool] = [True],
    sequential: bool = False,
    dilation: Any = (1,),
    reduction_rank: int = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """Slide a kernel (filters, channels, *window) over an image (channels, *lengths), without flipping it.

    `strides`, `auto_padding` and `dilation` have a value for each axis of the image; if there are too few, the first
    repeats. Channels that the kernel is known to span are padded only if `auto_padding` has a value for them.

    With `groups`, each group of filters sees its own share of the channels. With `reduction_rank=0`, neither operand
    has an axis of channels. With `sequential`, the window's first axis runs along the sequence. A sparse image is
    never made dense. `max_temp_mem_size_in_samples` is a tuning hint, and has no effect.
    """
    sliding = _settings(strides, sharing, auto_padding, dilation, reduction_rank)
    kernel, image = shape_if_known(convolution_map), shape_if_known(operand)
    groups, rank = whole_number(groups, "groups", 1), _rank(kernel, image, reduction_rank, sequential)
    if kernel is None or rank is None:
        if sequential or not reduction_rank:
            raise _unrelated("convolution", kernel, image)
        return apply(Convolution(sliding, groups), convolution_map, operand, name=name)
    window = kernel[-rank:] if reduction_rank else (1, *kernel[len(kernel) + 1 - rank :])
    if window[0] == INFERRED or not reduction_rank:
        sliding = _without_channel_padding(sliding, rank)
    if window[0] == INFERRED and image and image[0] >= 0:
        window = (image[0] // groups, *window[1:])
    whole = Convolution(sliding.spread(rank, rank), groups, window)
    spans_channels = len(kernel) > rank and (not image or image[0] < 0 or image[0] == window[0] * groups)
    if spans_channels and len(sliding.auto_padding) < rank:
        whole = _without_unasked_padding(whole)
    operation = SequenceConvolution(whole, window[1]) if sequential else whole
    if reduction_rank:
        return apply(operation, convolution_map, operand, name=name)
    return _with_one_channel("Convolution", operation, convolution_map, len(kernel) + 1 - rank, operand, name)


@entry_point
def convolution_transpose(
    convolution_map: Any,
    operand: Any,
    strides: Any = (1,),
    sharing: Sequence[bool] = [True],
    auto_padding: Sequence[bool] = [True],
    output_shape: Any = None,
    dilation: Any = (1,),
    reduction_rank: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """The transpose of `convolution`, which enlarges an image. The kernel is (channels, filters, *window).

    An axis of n elements grows to `(n - 1) * stride + window`, or with padding to `(n - 1) * stride + 1`.
    `output_shape` may ask for any other shape that the same convolution would shrink to the operand's.
    """
    sliding = _settings(strides, sharing, auto_padding, dilation, reduction_rank)
    kernel, image = shape_if_known(convolution_map), shape_if_known(operand)
    result = UNSPECIFIED if output_shape is None else whole_numbers("output_shape", output_shape)
    if (rank := _rank(kernel, image, reduction_rank)) is None or kernel is None:
        raise _unrelated("convolution_transpose", kernel, image)
    operation = ConvolutionTranspose(_without_channel_padding(sliding, rank), 1, (1, *kernel)[-rank:], result)
    if reduction_rank:
        return apply(operation, convolution_map, operand, name=name)
    return _with_one_channel("ConvolutionTranspose", operation, convolution_map, 0, operand, name)


def _unrelated(title: str, kernel: Dims | None, image: Dims | None) -> ShapeError:
    if kernel is None:
        return ShapeError(f"{title} needs the kernel's shape", hint="Give its placeholder a shape.")
    return ShapeError(
        f"{title} cannot slide a kernel of shape {kernel} over an image of shape {image}",
        hint="The image needs an axis of channels, unless reduction_rank is 0, and one for each axis of the window.",
    )
