"""Convolution, pooling and batch normalisation. Settings for each axis run in BrainScript's order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

from plait._src.cntk.brainscript.language.builtins import Size
from plait._src.cntk.brainscript.library.leaves import is_planar
from plait._src.cntk.brainscript.library.nodes import operation
from plait._src.cntk.brainscript.library.shapes import (
    Misfit,
    like_first,
    on_one_axis,
    python_shape,
    reshaped,
    with_rank,
    written,
)
from plait._src.model import ops
from plait._src.model.graph.dimensions import INFERRED
from plait._src.model.graph.editing import settle
from plait._src.model.graph.function import apply
from plait._src.model.graph.stored import Constant
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.spatial.filters import UNSPECIFIED, Convolution, ConvolutionTranspose
from plait._src.model.ops.spatial.pools import AVG_POOLING, MAX_POOLING, MAX_UNPOOLING, Pooling, Unpooling
from plait._src.model.ops.spatial.windows import Sliding

_Setting = TypeVar("_Setting")
_POOLS = {"max": MAX_POOLING, "average": AVG_POOLING}
_ONE: Any = (1,)
_ZERO: Any = (0,)
_YES: Any = (True,)


def _expect_planar(layout: str) -> None:
    if not is_planar(layout):
        raise Misfit(
            f"imageLayout={layout!r}, with interleaved channels, is not supported here, nor was it in CNTK",
            hint="Use 'cudnn'.",
        )


def _to_planes(x: Variable) -> Variable:
    """An interleaved image is declared as (channels:width:height), but is stored column by column."""
    if len(x.shape) > 3:
        raise Misfit(f"an interleaved image has three axes, and this is {written(x.shape)}")
    height, width, channels = with_rank(x, 3).shape
    return ops.transpose(reshaped(x, (width, height, channels)), (2, 1, 0)).output


def _from_planes(result: Any) -> Variable:
    channels, height, width = result.shape
    return reshaped(ops.transpose(result, (2, 1, 0)), (height, width, channels))


def _spread(name: str, values: Sequence[_Setting], window: int, rank: int, beyond: _Setting) -> tuple[_Setting, ...]:
    """The last value repeats over the rest of the window. Axes beyond that are left alone."""
    if not 1 <= len(values) <= rank:
        raise Misfit(f"{name} has {len(values)} values, and the image has {rank} axes")
    repeated = [*values, *[values[-1]] * (window - len(values))]
    return (*repeated, *[beyond] * (rank - len(repeated)))


def _sliding(
    window: Sequence[int],
    image: Sequence[int],
    stride: Sequence[int],
    pad: Sequence[bool],
    lower: Sequence[int],
    upper: Sequence[int],
    dilation: Sequence[int] = _ONE,
) -> Sliding:
    sizes = len(window), len(image)
    strides, padding = _spread("stride", stride, *sizes, 1), list(_spread("autoPadding", pad, *sizes, False))
    for axis, (size, length) in enumerate(zip(window, image, strict=False)):
        if size == length <= strides[axis] and padding[axis]:  # The channels: one position, which needs no padding.
            padding[axis] = False
    before, after = _spread("lowerPad", lower, *sizes, 0), _spread("upperPad", upper, *sizes, 0)
    gaps = _spread("dilation", dilation, min(sizes[0], sizes[1] - 1), sizes[1], 1)
    return Sliding(strides[::-1], tuple(padding[::-1]), before[::-1], after[::-1], gaps[::-1])


def _kernel(W: Variable, window: list[int], maps: int) -> Variable:
    """As (maps, *window). Old configurations declare a matrix, whose memory is read that way."""
    shape = python_shape([*window, maps])
    if len(W.shape) == len(shape) and all(a == b or INFERRED in (a, b) for a, b in zip(W.shape, shape, strict=True)):
        return W
    if W.shape.count(INFERRED) == 1 and not W.is_output and (maps or len(W.shape) == 2):
        size = math.prod(window) * (maps or W.shape[-1]) // -math.prod(W.shape)
        settle(W, tuple(size if n == INFERRED else n for n in W.shape))
    maps = maps or math.prod(W.shape) // math.prod(window)
    if math.prod(W.shape) != maps * math.prod(window):
        raise Misfit(f"weights of {written(W.shape)} do not hold {maps} kernels of {written(shape[1:])}")
    return reshaped(W, (maps, *shape[1:]))


def _expect_window(sizes: Sequence[int], sharing: Sequence[bool] = _YES) -> None:
    if not all(sharing):
        raise Misfit("sharing=false, a separate kernel for each position, is not supported")
    if not sizes or not all(sizes):
        raise Misfit("the sizes of its window must be at least 1")


@operation("Convolution")
def convolution(
    W: Variable,
    x: Variable,
    kernelDims: list[Size],
    *,
    mapDims: list[Size] = _ZERO,
    stride: list[Size] = _ONE,
    sharing: list[bool] = _YES,
    autoPadding: list[bool] = _YES,
    lowerPad: list[Size] = _ZERO,
    upperPad: list[Size] = _ZERO,
    dilation: list[Size] = _ONE,
    transpose: bool = False,
    deconv: bool = False,
    outputShape: list[Size] | None = None,
    imageLayout: str = "CHW",
    maxTempMemSizeInSamples: Size = 0,
) -> Any:
    if transpose or deconv:
        return convolution_transpose(
            W, x, kernelDims, mapDims=mapDims, stride=stride, sharing=sharing, autoPadding=autoPadding,
            lowerPad=lowerPad, upperPad=upperPad, outputShape=outputShape, dilation=dilation, imageLayout=imageLayout,
        )  # fmt: skip
    if outputShape and any(outputShape):
        raise Misfit("only a transposed convolution takes an outputShape")
    _expect_planar(imageLayout)
    _expect_window(kernelDims[:-1] or kernelDims, sharing)  # The channels may be inferred.
    is_filter_only = len(W.shape) == len(kernelDims) + 2
    x = with_rank(x, len(kernelDims) + is_filter_only)
    image, given = x.shape[::-1], [size or length for size, length in zip(kernelDims, x.shape[::-1], strict=False)]
    # One axis beyond the window is the channels, which are summed. Any further ones hold separate images.
    rank = min(len(image), len(given) + 1)
    window = [*given, *image[len(given) : rank]]
    if is_filter_only and W.shape[1] not in (INFERRED, window[-1]):
        raise Misfit(f"its kernels are for {W.shape[1]} channels, and the image {written(x.shape)} has {window[-1]}")
    kernel = _kernel(W, window, math.prod(mapDims))
    sliding = _sliding(given, image, stride, autoPadding, lowerPad, upperPad, dilation)
    if rank == len(image):
        return apply(Convolution(sliding, 1, tuple(window[::-1])), kernel, x)
    return _each_image(kernel, x, window, sliding)


def _each_image(kernel: Variable, x: Variable, window: list[int], sliding: Sliding) -> Any:
    if INFERRED in kernel.shape:
        settle(kernel, (kernel.shape[0], *window[::-1]))
    maps, images = kernel.shape[0], x.shape[: -len(window)]
    cells = (*[1] * len(images), *window[::-1])
    result = apply(Convolution(sliding, 1, cells), reshaped(kernel, (maps, *cells)), x).output
    plane = result.shape[len(images) + 1 :]
    swapped = ops.swapaxes(reshaped(result, (maps, math.prod(images), *plane)), 0, 1)
    return reshaped(swapped, (*images, maps, *plane))


@operation("Convolution")
def early_convolution(
    W: Variable,
    x: Variable,
    kernelWidth: Size,
    kernelHeight: Size,
    outputChannels: Size,
    horizontalSubsample: Size,
    verticalSubsample: Size,
    *,
    zeroPadding: bool = False,
    imageLayout: str = "CHW",
    maxTempMemSizeInSamples: Size = 0,
) -> Any:
    window, stride = [kernelWidth, kernelHeight], [horizontalSubsample, verticalSubsample]
    if is_planar(imageLayout):
        return convolution(
            W, with_rank(x, 3), window, mapDims=[outputChannels], stride=stride, autoPadding=[zeroPadding]
        )
    # In this layout the weights really are a matrix with a row for each map, and the padding is half a window.
    _expect_window([*window, outputChannels])
    image = _to_planes(x)
    rows = _kernel(W, [outputChannels], image.shape[0] * math.prod(window))
    kernel = ops.transpose(reshaped(rows, (image.shape[0], *window, outputChannels)), (3, 0, 2, 1)).output
    lower, upper = ([(size - less) // 2 * zeroPadding for size in window] for less in (0, 1))
    return _from_planes(
        convolution(kernel, image, window, stride=stride, autoPadding=[False], lowerPad=lower, upperPad=upper)
    )


@operation("ConvolutionTranspose", kind="Convolution")
def convolution_transpose(
    W: Variable,
    x: Variable,
    kernelDims: list[Size],
    *,
    mapDims: list[Size] = _ZERO,
    stride: list[Size] = _ONE,
    sharing: list[bool] = _YES,
    autoPadding: list[bool] = _YES,
    lowerPad: list[Size] = _ZERO,
    upperPad: list[Size] = _ZERO,
    outputShape: list[Size] | None = None,
    dilation: list[Size] = _ONE,
    imageLayout: str = "CHW",
    maxTempMemSizeInSamples: Size = 0,
) -> Any:
    """`kernelDims` ends in the channels of the result, and `mapDims` is those of the image."""
    _expect_planar(imageLayout)
    _expect_window(kernelDims, sharing)
    x = with_rank(x, len(kernelDims))
    if len(x.shape) != len(kernelDims):
        raise Misfit(f"kernelDims must have a size for each axis of the image {written(x.shape)}")
    kernel = _kernel(W, kernelDims, math.prod(mapDims) or x.shape[0])
    plane = len(kernelDims) - 1 or 1
    settings: list[Any] = [values[:plane] for values in (stride, autoPadding, lowerPad, upperPad, dilation)]
    sliding = _sliding(kernelDims[:plane], [INFERRED] * len(x.shape), *settings)
    result = python_shape(outputShape) if outputShape and any(outputShape) else UNSPECIFIED
    return apply(ConvolutionTranspose(sliding, 1, python_shape(kernelDims), result), kernel, x)


@operation("Pooling")
def pooling(
    input: Variable,
    poolKind: str,
    kernelDims: list[Size],
    *,
    stride: list[Size] = _ONE,
    autoPadding: list[bool] = _YES,
    lowerPad: list[Size] = _ZERO,
    upperPad: list[Size] = _ZERO,
    ceilOutDim: bool = False,
    includePad: bool = False,
    imageLayout: str = "CHW",
) -> Any:
    _expect_planar(imageLayout)
    _expect_window(kernelDims)
    if poolKind.lower() not in _POOLS:
        raise Misfit(f"the kind of pooling is {poolKind!r}, but it must be 'max' or 'average'")
    x = with_rank(input, len(kernelDims))
    sliding = _sliding(kernelDims, x.shape[::-1], stride, autoPadding, lowerPad, upperPad)
    return apply(Pooling(_POOLS[poolKind.lower()], python_shape(kernelDims), sliding, ceilOutDim, includePad), x)


def _register_early_pooling(name: str, kind: str) -> None:
    @operation(name)
    def early_pooling(
        input: Variable, width: Size, height: Size, across: Size, down: Size, *, imageLayout: str = "CHW"
    ) -> Any:
        pool = partial(pooling, poolKind=kind, kernelDims=[width, height], stride=[across, down], autoPadding=[False])
        return pool(input) if is_planar(imageLayout) else _from_planes(pool(_to_planes(input)))


_register_early_pooling("MaxPooling", "max")
_register_early_pooling("AveragePooling", "average")


@operation("MaxUnpooling")
def max_unpooling(
    unpoolInput: Variable,
    poolInput: Variable,
    kernelDims: list[Size],
    *,
    stride: list[Size] = _ONE,
    autoPadding: list[bool] = _YES,
    lowerPad: list[Size] = _ZERO,
    upperPad: list[Size] = _ZERO,
    imageLayout: str = "CHW",
) -> Any:
    _expect_planar(imageLayout)
    _expect_window(kernelDims)
    image = with_rank(poolInput, len(kernelDims))
    sliding = _sliding(kernelDims, image.shape[::-1], stride, autoPadding, lowerPad, upperPad)
    return apply(Unpooling(MAX_UNPOOLING, python_shape(kernelDims), sliding), *on_one_axis(unpoolInput, image))


@operation("ROIPooling")
def roi_pooling(input: Variable, ROIs: Variable, shape: list[Size], *, spatialScale: float = 0.0625) -> Any:
    image, boxes = on_one_axis(input, with_rank(ROIs, 2))
    return ops.roipooling(image, boxes, MAX_POOLING, python_shape(shape), spatialScale)


@operation("Crop")
def crop(input: Variable, referent: Variable) -> Any:
    return ops.crop_automatic(input, referent)


@operation("Crop")
def crop_at(input: Variable, referent: Variable, xOffset: Size, yOffset: Size) -> Any:
    return ops.crop_manual(input, referent, xOffset, yOffset)


@operation("Crop")
def crop_by_ancestors(input: Variable, referent: Variable, inputAncestor: Variable, referentAncestor: Variable) -> Any:
    return ops.crop_automatic_with_ancestors(input, referent, inputAncestor, referentAncestor)


@operation("BatchNormalization", guess=like_first)
def batch_normalization(
    input: Variable,
    scale: Variable,
    bias: Variable,
    runMean: Variable,
    runVariance: Variable,
    *,
    runCount: Variable | None = None,
    spatial: bool = False,
    normalizationTimeConstant: float = 0.0,
    blendTimeConstant: float = 0.0,
    epsilon: float = 1e-5,
    useCntkEngine: bool = True,
    disableRegularization: bool = False,
    imageLayout: str = "CHW",
) -> Any:
    if spatial:
        _expect_planar(imageLayout)
    x = with_rank(input, 1)
    count = math.prod(x.shape[:1] if spatial else x.shape)
    for tensor in (scale, bias, runMean, runVariance):
        if tensor.shape.count(INFERRED) == 1 and not tensor.is_output:
            settle(tensor, tuple(count // -math.prod(tensor.shape) if n == INFERRED else n for n in tensor.shape))
    return ops.batch_normalization(
        x, scale, bias, runMean, runVariance, spatial, normalizationTimeConstant, blendTimeConstant, epsilon,
        not useCntkEngine, disableRegularization, running_count=Constant(0) if runCount is None else runCount,
    )  # fmt: skip


@operation("BatchNormalization", guess=like_first)
def early_batch_normalization(
    input: Variable,
    scale: Variable,
    bias: Variable,
    runMean: Variable,
    runInvStdDev: Variable,
    spatial: bool,
    *,
    runCount: Variable | None = None,
    normalizationTimeConstant: float = 0.0,
    blendTimeConstant: float = 0.0,
    epsilon: float = 1e-5,
    useCntkEngine: bool = True,
    imageLayout: str = "CHW",
) -> Any:
    """The fifth operand holds the variance here too. Only training ever writes or reads it."""
    return batch_normalization(
        input, scale, bias, runMean, runInvStdDev, runCount=runCount, spatial=spatial, epsilon=epsilon,
        normalizationTimeConstant=normalizationTimeConstant, blendTimeConstant=blendTimeConstant,
        useCntkEngine=useCntkEngine, imageLayout=imageLayout,
    )  # fmt: skip
