"""Convolution, as users call it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, ShapeError, UnsupportedError, entry_point
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.dialects import spoken_dialect
from plait._src.model.graph.dimensions import INFERRED, ShapeLike
from plait._src.model.graph.function import Function, TensorLike, apply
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
    convolution_map: TensorLike,
    operand: TensorLike,
    strides: int | Sequence[int] = (1,),
    sharing: bool | Sequence[bool] = [True],
    auto_padding: bool | Sequence[bool] = [True],
    sequential: bool = False,
    dilation: int | Sequence[int] = (1,),
    reduction_rank: int = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """Slide a kernel over an image, without flipping it. The result has the shape (filters, new lengths...).

    `strides`, `auto_padding` and `dilation` have a value for each axis of the image. If there are too few, they are for
    the last axes, and the first of them repeats. Channels that the kernel is known to span are padded only if
    `auto_padding` has a value for them.

    Args:
        convolution_map: The kernel, of shape (filters, channels, window sizes...).
        operand: The image, of shape (channels, lengths...). A sparse one is never made dense.
        strides: How far the window moves from one position to the next.
        sharing: It must be true: a separate kernel for each position is refused.
        auto_padding: Whether zeros are added around the image, so that an axis of n elements has `ceil(n / stride)`
            windows, centred on the data. Otherwise all windows lie inside the image.
        sequential: Whether the window's first axis runs along the sequence, which counts as the axis after the
            channels.
        dilation: The distance between the elements that a window reads. It never repeats over the channels.
        reduction_rank: 1, or 0 if neither operand has an axis of channels.
        groups: Into how many groups the filters are divided. Each sees its own share of the channels, and the kernel
            has only that many.
        max_temp_mem_size_in_samples: A tuning hint, which has no effect.
        name: The name of the result.

    Example:
        >>> P.convolution([[[-1, 1]]], [[1, 4, 9, 16]], auto_padding=False).eval().tolist()
        [[3.0, 5.0, 7.0]]
        >>> kernel, image = P.parameter((16, 3, 5, 5)), P.input_variable((3, 32, 32))
        >>> P.convolution(kernel, image, strides=(2, 2), auto_padding=[False, True, True]).shape
        (16, 16, 16)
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
    convolution_map: TensorLike,
    operand: TensorLike,
    strides: int | Sequence[int] = (1,),
    sharing: bool | Sequence[bool] = [True],
    auto_padding: bool | Sequence[bool] = [True],
    output_shape: ShapeLike | None = None,
    dilation: int | Sequence[int] = (1,),
    reduction_rank: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """The transpose of `convolution`, which enlarges an image: each element adds its multiple of the kernel.

    An axis of n elements grows to `(n - 1) * stride + window`, or with padding to `(n - 1) * stride + 1`. `strides`,
    `auto_padding` and `dilation` have a value for each axis of the image. If there are too few, they are for the last
    axes, and the first of them repeats over all but the channels.

    Args:
        convolution_map: The kernel, of shape (channels, filters, window sizes...).
        operand: The image, of shape (channels, lengths...).
        strides: How far apart neighbouring elements land in the result.
        sharing: It must be true: a separate kernel for each position is refused.
        auto_padding: Whether the convolution that is transposed pads its image, which trims the result here.
        output_shape: The shape of the result, filters included: any that the same convolution would shrink to the
            operand's. None takes the smallest.
        dilation: The distance between the elements that a window writes.
        reduction_rank: 1, or 0 if neither operand has an axis of channels.
        max_temp_mem_size_in_samples: A tuning hint, which has no effect.
        name: The name of the result.

    Example:
        >>> P.convolution_transpose([[[1, 10]]], [[1, 2, 3]], strides=2, auto_padding=False).eval().tolist()
        [[1.0, 10.0, 2.0, 20.0, 3.0, 30.0]]
        >>> kernel, image = P.parameter((16, 3, 3, 3)), P.input_variable((16, 8, 8))
        >>> P.convolution_transpose(kernel, image, strides=2, output_shape=(3, 16, 16)).shape
        (3, 16, 16)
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
