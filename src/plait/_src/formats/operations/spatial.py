"""Convolution, pooling and batch normalisation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from plait._src.base.errors import UnsupportedError
from plait._src.formats.codes import Op
from plait._src.formats.dictionary import Shape
from plait._src.formats.operations.sequences import to_sequence, unpack
from plait._src.formats.operations.table import Stored, Table
from plait._src.formats.records import Leaf
from plait._src.formats.terms import Expansion, Term, term
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.dimensions import UNKNOWN_SHAPE
from plait._src.model.graph.operation import Operation
from plait._src.model.ops.spatial.batch_norm import BatchNormalization
from plait._src.model.ops.spatial.cropping import Crop
from plait._src.model.ops.spatial.filters import UNSPECIFIED, Convolution, ConvolutionTranspose
from plait._src.model.ops.spatial.pools import Pooling, Unpooling
from plait._src.model.ops.spatial.regions import ROIPooling
from plait._src.model.ops.spatial.sequential import ConvolutionSequenceShape, SequenceConvolution
from plait._src.model.ops.spatial.windows import Sliding

_SEQUENCE_CONVOLUTION = "Sequence::Convolution"


def _read_sliding(stored: Stored) -> Sliding:
    strides, lower, upper = (stored.sizes(key) or (0,) for key in ("strides", "lowerPad", "upperPad"))
    flags = tuple(map(bool, reversed(stored["autoPadding"]))) or (False,)
    return Sliding(strides, flags, lower, upper, stored.sizes("dilation", (1,)))


def _write_sliding(sliding: Sliding) -> dict[str, Any]:
    return {
        "strides": Shape(sliding.strides),
        "autoPadding": [bool(flag) for flag in reversed(sliding.auto_padding)],
        "lowerPad": Shape(sliding.lower_pad),
        "upperPad": Shape(sliding.upper_pad),
    }


def _groups(stored: Stored) -> int:
    """A legacy export drops the number. A kernel for a whole fraction of the channels is taken to be in groups."""
    if (groups := stored.get("groups", 1)) is not None:
        return int(groups)
    kernel, image = stored.input_shape(0) or (), stored.input_shape(1) or ()
    if stored["transpose"] or not 1 < len(image) == len(kernel) - 1 or not 0 < kernel[1] <= image[0]:
        return 1
    groups, rest = divmod(image[0], kernel[1])
    return 1 if rest or kernel[0] % groups or stored["autoPadding"][-1] else groups


def _read_convolution(stored: Stored) -> Convolution:
    if not all(stored["sharing"]):
        raise UnsupportedError("it has a convolution whose weights are not shared, which is not supported")
    settings = _read_sliding(stored), _groups(stored), stored.sizes("kernelShape", UNSPECIFIED)
    if stored.get("transpose"):
        return ConvolutionTranspose(*settings, stored.sizes("outputShape", UNSPECIFIED))
    return Convolution(*settings)


def _convolution_attributes(operation: Convolution, kernel: Leaf, rank: int | None) -> dict[str, Any]:
    sliding = operation.sliding if rank is None else operation.sliding.spread(rank, rank)
    window = kernel.shape[-rank:] if rank and kernel.shape else operation.kernel_shape
    return _write_sliding(sliding) | {
        "dilation": Shape(sliding.dilation),
        "sharing": [True] * len(sliding.strides),
        "groups": operation.groups,
        "kernelShape": Shape(window),
        "transpose": isinstance(operation, ConvolutionTranspose),
        "outputShape": Shape(getattr(operation, "output_shape", UNSPECIFIED)),
        "sequential": False,
        "maxTempMemSizeInSamples": 0,
    }


def _write_convolution(operation: Convolution, kernel: Leaf, image: Leaf) -> Term:
    rank = None if image.shape is None else len(image.shape)
    return term(Op.Convolution, kernel, image, **_convolution_attributes(operation, kernel, rank))


def _new_lengths(whole: Convolution, kernel: Leaf, x: Leaf) -> Term:
    attributes = _convolution_attributes(
        whole, kernel, len(whole.sliding.strides) if x.shape is None else len(x.shape) + 1
    )
    return term(Op.ConvolutionSequenceShape, kernel, x, **attributes | {"sequential": True})


def _write_sequence_convolution(operation: SequenceConvolution, kernel: Leaf, x: Leaf) -> Expansion:
    rank = len(operation.whole.sliding.strides)
    swap = {"axis1": Axis(-rank), "axis2": Axis(1 - rank)}
    image = term(Op.TransposeAxes, unpack(x, 0), **swap)
    convolved = term(Op.Convolution, kernel, image, **_convolution_attributes(operation.whole, kernel, rank))
    frames, axes = term(Op.TransposeAxes, convolved, **swap), x.axes and operation.axes((), x.axes)
    if operation.axis_rule() is None:
        return Expansion(_SEQUENCE_CONVOLUTION, term(Op.ToSequenceLike, frames, x))
    lengths = term(Op.StopGradient, _new_lengths(operation.whole, kernel, x))
    return Expansion(_SEQUENCE_CONVOLUTION, to_sequence("ConvOverSequenceAxisPrefix", axes, frames, lengths))


def _guess_sequence_convolution(block: Stored) -> Iterator[Operation]:
    for stored in block.inner(Op.Convolution):
        yield SequenceConvolution(_read_convolution(stored), stored["kernelShape"][1])


def _read_pooling(stored: Stored) -> Pooling:
    flags = bool(stored.get("ceilOutDim")), bool(stored.get("includePad"))
    return Pooling(int(stored["poolingType"]), stored.sizes("poolingWindowShape"), _read_sliding(stored), *flags)


def _window(operation: Pooling | Unpooling, image: Leaf) -> Shape:
    """CNTK spells out a window over the whole image as soon as it knows the size."""
    if operation.window == UNKNOWN_SHAPE and image.shape and min(image.shape[1:], default=0) > 0:
        return Shape(image.shape[1:])
    return Shape(operation.window)


def _write_pooling(operation: Pooling, x: Leaf) -> Term:
    return term(
        Op.Pooling,
        x,
        poolingType=int(operation.pooling_type),
        poolingWindowShape=_window(operation, x),
        ceilOutDim=operation.ceil_out_dim,
        includePad=operation.include_pad,
        **_write_sliding(operation.sliding),
    )


def _write_unpooling(operation: Unpooling, pooled: Leaf, image: Leaf) -> Term:
    settings = {"poolingType": int(operation.pooling_type), "unpoolingWindowShape": _window(operation, image)}
    return term(Op.Unpooling, pooled, image, **settings, **_write_sliding(operation.sliding))


def _read_regions(stored: Stored) -> ROIPooling:
    if stored.get("spatialScale") is None:
        raise UnsupportedError("it has an early ROIPooling, whose regions are fractions of the image")
    return ROIPooling(int(stored["poolingType"]), stored.sizes("roiOutputShape"), float(stored["spatialScale"]))


def _read_batch_normalization(stored: Stored) -> BatchNormalization:
    numbers = (float(stored[key]) for key in ("normalizationTimeConstant", "blendTimeConstant", "epsilon"))
    flags = (bool(stored.get(key)) for key in ("useCuDNNEngine", "disableRegularization"))
    return BatchNormalization(bool(stored["spatial"]), *numbers, *flags)  # type: ignore[arg-type]


def _write_batch_normalization(operation: BatchNormalization, *operands: Leaf) -> Term:
    settings = {key: x if isinstance(x, bool) else float(x) for key, x in operation.attributes().items()}
    return term(Op.BatchNormalization, *operands, **settings)


TABLE = Table(
    readers={
        Op.Convolution: _read_convolution,
        Op.ConvolutionSequenceShape: lambda stored: ConvolutionSequenceShape(_read_convolution(stored)),
        Op.Pooling: _read_pooling,
        Op.Unpooling: lambda stored: Unpooling(
            int(stored["poolingType"]), stored.sizes("unpoolingWindowShape"), _read_sliding(stored)
        ),
        Op.ROIPooling: _read_regions,
        Op.Crop: lambda stored: Crop(tuple(map(int, stored.get("offset", ())))),
        Op.BatchNormalization: _read_batch_normalization,
    },
    writers={
        Convolution: _write_convolution,
        ConvolutionTranspose: _write_convolution,
        ConvolutionSequenceShape: lambda op, kernel, x: _new_lengths(op.whole, kernel, x),
        SequenceConvolution: _write_sequence_convolution,
        Pooling: _write_pooling,
        Unpooling: _write_unpooling,
        ROIPooling: lambda op, *operands: term(
            Op.ROIPooling, *operands, **op.attributes() | {"roiOutputShape": Shape(op.roi_output_shape)}
        ),
        Crop: lambda op, *operands: term(Op.Crop, *operands, **op.attributes()),
        BatchNormalization: _write_batch_normalization,
    },
    blocks={_SEQUENCE_CONVOLUTION: _guess_sequence_convolution},
)
