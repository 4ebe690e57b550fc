"""`ImageReader` and the image deserializers, with their transforms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from plait._src.cntk.brainscript.config import Block
from plait._src.cntk.brainscript.readers.request import Request, data_file, declaration, dimension
from plait._src.data.files import DataFile
from plait._src.data.image_transforms import MOST_PIXELS, Color, Crop, Mean, Range, Scale, Transform, opencv_matrices
from plait._src.data.images import Base64Reader, ImageReader, MapReader
from plait._src.data.reader import Reader
from plait._src.data.resampling import INTERPOLATIONS
from plait._src.engine.ir.types import Array

_BRIGHTEST = 255


def open_images(block: Block, request: Request) -> Sequence[Reader]:
    """The block of the features holds the keys of every transform, and they are applied in a fixed order."""
    image, label = _image_and_label(block, "width")
    transforms = [x for make in (_crop, _scale, _color, _intensity, _mean) if (x := make(image))]
    is_planar = image.choice("mbFormat", ("nchw", "nhwc", "cudnn", "legacy"), "nchw") in ("nchw", "cudnn")
    return _open(MapReader, block, image, label, transforms if is_planar else [*transforms, _ChannelsLast()], request)


def open_deserializer(block: Block, request: Request, kind: type[ImageReader] = MapReader) -> Sequence[Reader]:
    block.ignore("multiViewCrop")  # The crop's type says the same.
    image, label = _image_and_label(block.block("input"), "transforms")
    parts = image.blocks("transforms", inherit=False)
    types = [part.choice("type", [*_TRANSFORMS, "Transpose", "Cast"], inherit=False) for part in parts]
    made = [_TRANSFORMS[name](part) for name, part in zip(types, parts, strict=True) if name in _TRANSFORMS]
    transforms = [*filter(None, made), *([] if "Transpose" in types else [_ChannelsLast()])]
    return _open(kind, block, image, label, transforms, request)


def open_base64(block: Block, request: Request) -> Sequence[Reader]:
    return open_deserializer(block, request, Base64Reader)


def _image_and_label(block: Block, key: str) -> tuple[Block, Block | None]:
    streams = block.sub_blocks()
    images = [stream for stream in streams if stream.has(key, inherit=False)]
    labels = [stream for stream in streams if stream.has("labelDim", inherit=False)]
    if len(images) != 1 or len(labels) > 1:
        raise block.error(f"there must be one block with {key} for the images, and at most one with labelDim")
    return images[0], labels[0] if labels else None


def _open(
    kind: type[ImageReader],
    block: Block,
    image: Block,
    label: Block | None,
    transforms: list[Transform],
    request: Request,
) -> Sequence[Reader]:
    file, classes = data_file(block, "file"), None
    if block.flag("grayscale", False) and not any(isinstance(x, Scale) and x.channels == 1 for x in transforms):
        raise block.value("grayscale").error("the images are not scaled with channels = 1")
    if label is not None and request.wants(label):
        label.choice("labelType", ("classification", "category"), "classification", inherit=False)
        classes = declaration(label, dimension(label, "labelDim"), is_sparse=True)
    if not request.wants(image) and classes is None:
        return []
    return [kind(file, declaration(image, None, transforms=transforms), classes, request.settings)]


def _range(block: Block, keys: Sequence[str], default: float, most: float) -> Range:
    """A value, or `low:high`."""
    if (value := block.find(*keys)) is None:
        return default, default
    ends = [item.real(minimum=0, maximum=most) for item in value.items()]
    if len(ends) not in (1, 2) or ends[0] > ends[-1] or (ends[0] == 0 and (default or ends[-1])):
        raise value.error("it must be a number above 0, or a range low:high of them")
    return ends[0], ends[-1]


def _crop(block: Block) -> Transform:
    kind = block.choice("cropType", ("center", "random", "randomSide", "randomArea", "multiView10"), "center")
    side, area = _range(block, ["sideRatio", "cropRatio"], 0, 1), _range(block, ["areaRatio"], 0, 1)
    if side[0] and area[0]:
        raise block.value("areaRatio").error("a ratio for the side is given as well")
    sizes = block.array("cropSize", lambda value: value.integer(minimum=0), [0]) or [0]
    radius = block.real("aspectRatioRadius", 0, minimum=0, maximum=0.99)
    return Crop(
        "randomside" if kind == "random" else kind.lower(),
        (sizes[-1], sizes[0]) if all(sizes) else None,
        # The old cropRatio is 1 by default, which cuts a square; the newer ratios leave the image whole.
        (1, 1) if kind == "random" and not side[0] and not area[0] else side,
        area,
        (1 - radius, 1 + radius) if radius else _range(block, ["aspectRatio"], 1, math.inf),
        block.choice("jitterType", ("none", "uniRatio"), "none") == "uniRatio",
        block.flag("hflip") if block.has("hflip") else None,
    )


def _scale(block: Block) -> Transform:
    width, height = (block.integer(key, minimum=1, maximum=math.isqrt(MOST_PIXELS)) for key in ("width", "height"))
    channels = int(block.choice("channels", ("1", "3")))
    methods = block.array("interpolations", lambda value: value.choice(INTERPOLATIONS), []) or ["linear"]
    mode = block.choice("scaleMode", ("fill", "crop", "pad"), "fill")
    padding = block.integer("padValue", -1, minimum=-1, maximum=_BRIGHTEST)
    return _VariedScale(height, width, channels, methods[0], mode, padding, tuple(methods))


def _color(block: Block) -> Transform | None:
    radii = [block.real(f"{name}Radius", 0, minimum=0, maximum=1) for name in ("brightness", "contrast", "saturation")]
    return Color(*radii) if any(radii) else None


def _intensity(block: Block) -> Transform | None:
    deviation = block.real("intensityStdDev", 0, minimum=0)
    if not block.text("intensityFile", "") or not deviation:
        return None
    return _Intensity.read(data_file(block, "intensityFile"), deviation)


def _mean(block: Block) -> Transform | None:
    return Mean(data_file(block, "meanFile")) if block.text("meanFile", "") else None


_TRANSFORMS: dict[str, Callable[[Block], Transform | None]] = {
    "Crop": _crop,
    "Scale": _scale,
    "Color": _color,
    "Intensity": _intensity,
    "Mean": _mean,
}


@dataclass(frozen=True)
class _VariedScale(Scale):
    """Each image is scaled by one of several methods."""

    interpolations: tuple[str, ...]

    def _apply(self, image: Array, random: Random, view: int) -> Array:
        chosen = replace(self, interpolation=random.choice(self.interpolations)) if self.interpolations[1:] else self
        return Scale._apply(chosen, image, random, view)


@dataclass(frozen=True, eq=False)
class _Intensity(Transform):
    """Shifts the colour of an image along the principal components of red, green and blue."""

    components: Array
    """Columns in blue, green and red, each as long as the deviation along it."""

    @staticmethod
    def read(file: DataFile, deviation: float) -> _Intensity:
        values, vectors = opencv_matrices(file, {"EigVal": (3,), "EigVec": (3, 3)})
        return _Intensity((vectors * values * deviation)[::-1])

    def _apply(self, image: Array, random: Random, view: int) -> Array:
        shift = self.components[: len(image)] @ np.array([random.gauss(0, 1) for _ in range(3)], np.float32)
        return (image + shift[:, None, None]).clip(0, _BRIGHTEST)


class _ChannelsLast(Transform):
    """Without a Transpose, the channels of each pixel lie together."""

    def _apply(self, image: Array, random: Random, view: int) -> Array:
        return image.transpose(1, 2, 0)
