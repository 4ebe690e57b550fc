"""What is done to an image between decoding it and feeding it."""

from __future__ import annotations

import abc
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, Literal

import numpy as np

from plait._src.base.arguments import real_number, whole_number
from plait._src.base.errors import ArgumentError, DataError, entry_point
from plait._src.base.files import FilePath
from plait._src.base.memos import cached_property
from plait._src.data.files import DataFile
from plait._src.data.resampling import INTERPOLATIONS, resize
from plait._src.data.streams import quoted
from plait._src.engine.ir.types import Array
from plait._src.model.graph.dimensions import FREE

Range = tuple[float, float]
VIEWS, MOST_PIXELS = 10, 1 << 26
_CROP_ATTEMPTS, _BRIGHTEST = 10, 255


class Transform(abc.ABC):
    """One step in preparing an image."""

    @abc.abstractmethod
    def _apply(self, image: Array, random: Random, view: int) -> Array:
        """Images are (channels, height, width), in blue, green and red from 0 to 255."""

    def _size(self, height: int, width: int) -> tuple[int, int]:
        """The size of the result. It is negative where it depends on the image."""
        return height, width


@entry_point
def crop(
    crop_type: Literal["center", "randomside", "randomarea", "multiview10"] = "center",
    crop_size: int | tuple[int, int] = 0,
    side_ratio: float | Range = 0.0,
    area_ratio: float | Range = 0.0,
    aspect_ratio: float | Range = 1.0,
    jitter_type: Literal["none", "uniratio"] = "none",
) -> Transform:
    r"""Cut a rectangle out of the image. With neither a size nor a ratio, it is the whole image.

    Args:
        crop_type: "center"; "randomside" or "randomarea", anywhere and mirrored half the time; or "multiview10",
            which makes ten samples of each image: the corners and the centre, and then their mirror images.
        crop_size: The side or (width, height) in pixels. Unless it has a 0, it overrides the ratios.
        side_ratio: The side of a square, relative to the image's shorter side: a number or a range (low, high).
        area_ratio: Instead, the area of a square, relative to the image's.
        aspect_ratio: Stretch the rectangle to this ratio of its sides, either way round, keeping its area.
        jitter_type: Where a ratio is a range, "uniratio" draws from it and "none" takes its lower end.

    Example:
        >>> from PIL import Image
        >>> Image.new("RGB", (4, 2), "red").save("red.png")  # 4 wide and 2 high
        >>> np.savetxt("map.txt", ["red.png\t1"], "%s")
        >>> stream = P.io.StreamDef("image", transforms=[P.io.transforms.crop("center", side_ratio=1)])
        >>> source = P.io.MinibatchSource(P.io.ImageDeserializer("map.txt", {"pixels": stream}))
        >>> source.next_minibatch(1)[source.streams.pixels].asarray().shape[-3:]
        (3, 2, 2)
    """
    width, height = (whole_number(n, "crop_size", least=0) for n in _pair("crop_size", crop_size))
    side, area = _range("side_ratio", side_ratio, 1, (0, 0)), _range("area_ratio", area_ratio, 1, (0, 0))
    if side[0] and area[0] and not (width and height):
        raise ArgumentError("crop takes side_ratio or area_ratio, not both")
    return Crop(
        _one_of("crop_type", crop_type, ("center", "randomside", "randomarea", "multiview10")),
        (height, width) if width and height else None,
        side,
        area,
        _range("aspect_ratio", aspect_ratio, math.inf, None),
        _one_of("jitter_type", jitter_type, ("none", "uniratio")) == "uniratio",
    )


@dataclass(frozen=True)
class Crop(Transform):
    kind: str
    size: tuple[int, int] | None
    side: Range
    area: Range
    aspect: Range
    jitters: bool
    mirrors: bool | None = None
    """Whether half the images are mirrored. By default they are if the place is random."""

    def _size(self, height: int, width: int) -> tuple[int, int]:
        if self.size is None:
            return FREE, FREE
        return self.size if height < 0 else (min(height, self.size[0]), min(width, self.size[1]))

    def _apply(self, image: Array, random: Random, view: int) -> Array:
        _, full_height, full_width = image.shape
        height, width = (
            self._size(full_height, full_width) if self.size else self._draw(full_height, full_width, random)
        )
        down, across = full_height - height, full_width - width
        top, left, mirrored = down // 2, across // 2, False
        if self.kind == "multiview10":
            top, left = [(0, 0), (0, across), (down, 0), (down, across), (top, left)][view % 5]
            mirrored = view >= 5
        elif self.kind != "center":
            top, left = random.randint(0, down), random.randint(0, across)
        if self.kind != "multiview10" and (self.kind != "center" if self.mirrors is None else self.mirrors):
            mirrored = random.random() < 0.5
        return image[:, top : top + height, left : left + width][:, :, :: -1 if mirrored else 1]

    def _draw(self, full_height: int, full_width: int, random: Random) -> tuple[int, int]:
        for _ in range(_CROP_ATTEMPTS):
            side, area, aspect = (
                random.uniform(*x) if self.jitters else x[0] for x in (self.side, self.area, self.aspect)
            )
            height, width = full_height, full_width
            if side or area:
                height = width = _rounded(min(height, width) * side if side else math.sqrt(height * width * area))
            if aspect != 1:
                sides = [int(math.sqrt(height * width * ratio)) for ratio in (aspect, 1 / aspect)]
                height, width = random.sample(sides, 2)
            if 0 < height <= full_height and 0 < width <= full_width:
                return height, width
        return full_height, full_width


@entry_point
def scale(
    width: int,
    height: int,
    channels: int,
    interpolations: Literal["nearest", "linear", "cubic", "lanczos"] = "linear",
    scale_mode: Literal["fill", "crop", "pad"] = "fill",
    pad_value: int = -1,
) -> Transform:
    r"""Resize the image. It is sampled as OpenCV does, without smoothing.

    Args:
        width, height: The new size, in pixels.
        channels: 3 for blue, green and red, or 1 to read the image as grey.
        interpolations: How new pixels are computed from their neighbours.
        scale_mode: "fill" stretches the image; "crop" and "pad" keep its proportions, and cut or extend it.
        pad_value: What "pad" extends it with, from 0 to 255; -1 repeats its border.

    Example:
        >>> from PIL import Image
        >>> Image.new("RGB", (4, 2), "red").save("red.png")  # 4 wide and 2 high
        >>> np.savetxt("map.txt", ["red.png\t1"], "%s")
        >>> stream = P.io.StreamDef("image", transforms=[P.io.transforms.scale(8, 6, 1)])
        >>> source = P.io.MinibatchSource(P.io.ImageDeserializer("map.txt", {"pixels": stream}))
        >>> source.streams.pixels.sample_shape
        (1, 6, 8)
    """
    if channels not in (1, 3):
        raise ArgumentError(f"channels must be 1 or 3, not {channels!r}")
    if whole_number(pad_value, "pad_value", least=-1) > _BRIGHTEST:
        raise ArgumentError(f"pad_value must be at most {_BRIGHTEST}, not {pad_value}")
    return Scale(
        whole_number(height, "height", least=1),
        whole_number(width, "width", least=1),
        channels,
        _one_of("interpolations", interpolations, INTERPOLATIONS),
        _one_of("scale_mode", scale_mode, ("fill", "crop", "pad")),
        pad_value,
    )


@dataclass(frozen=True)
class Scale(Transform):
    height: int
    width: int
    channels: int
    interpolation: str
    mode: str
    pad_value: int

    def _size(self, height: int, width: int) -> tuple[int, int]:
        return self.height, self.width

    def _apply(self, image: Array, random: Random, view: int) -> Array:
        if self.mode == "fill":
            return resize(image, self.height, self.width, self.interpolation)
        factor = (max if self.mode == "crop" else min)(self.height / image.shape[1], self.width / image.shape[2])
        height, width = (max(_rounded(n * factor), 1) for n in image.shape[1:])
        if height * width > MOST_PIXELS:
            raise DataError(f"scaling would make it {width} by {height}, above the limit of {MOST_PIXELS:,} pixels")
        image = resize(image, height, width, self.interpolation)
        down, across = abs(height - self.height), abs(width - self.width)
        if self.mode == "crop":
            return image[:, down // 2 :, across // 2 :][:, : self.height, : self.width]
        margins = (0, 0), (down // 2, down - down // 2), (across // 2, across - across // 2)
        return (
            np.pad(image, margins, "edge")
            if self.pad_value < 0
            else np.pad(image, margins, constant_values=self.pad_value)
        )


@entry_point
def mean(filename: FilePath) -> Transform:
    """Subtract the image in `filename`, an OpenCV XML file with the entries Channel, Row, Col and MeanImg.

    An image must have the same shape by then, so put this after `scale`.
    """
    return Mean(DataFile(filename))


@dataclass(frozen=True)
class Mean(Transform):
    file: DataFile

    @cached_property
    def image(self) -> Array:
        from xml.etree import ElementTree

        try:
            with self.file.open() as data:
                root = ElementTree.parse(data).getroot()
            height, width, channels = (int(root.findtext(name, "")) for name in ("Row", "Col", "Channel"))
            values = np.array(root.findtext("MeanImg/data", "").split(), np.float32)
            return values.reshape(height, width, channels).transpose(2, 0, 1).copy()
        except DataError:
            raise
        except (ElementTree.ParseError, ValueError) as cause:
            raise DataError(
                f"{self.file.name} is not a mean image: {cause}",
                hint="It must be XML with Row, Col, Channel, and in MeanImg/data as many values as their product.",
            ) from None

    def _apply(self, image: Array, random: Random, view: int) -> Array:
        if image.shape != self.image.shape:
            raise DataError(f"it has shape {image.shape}, but the mean in {self.file.name} has {self.image.shape}")
        return image - self.image


def opencv_matrices(file: DataFile, shapes: Mapping[str, tuple[int, ...]]) -> list[Array]:
    """The matrices with these names and shapes in an OpenCV XML file."""
    from xml.etree import ElementTree

    with file.open() as data:
        try:
            root = ElementTree.parse(data).getroot()
            texts = [root.findtext(f"{name}/data", "") for name in shapes]
            return [
                np.array(x.split(), np.float32).reshape(shape) for x, shape in zip(texts, shapes.values(), strict=True)
            ]
        except (ElementTree.ParseError, ValueError) as cause:
            raise DataError(f"{file.name} is not OpenCV XML with the matrices {dict(shapes)}: {cause}") from None


@entry_point
def color(brightness_radius: float = 0.0, contrast_radius: float = 0.0, saturation_radius: float = 0.0) -> Transform:
    r"""Vary the colours at random. Each radius is from 0 to 1, and bounds an `x` of either sign for each image.

    Args:
        brightness_radius: `x` times the image's mean is added to it.
        contrast_radius: The image is multiplied by `1 + x`. Its values stay from 0 to 255.
        saturation_radius: Its saturation is multiplied by `1 + x`.

    Example:
        >>> from PIL import Image
        >>> Image.new("RGB", (4, 2), "red").save("red.png")  # 4 wide and 2 high
        >>> np.savetxt("map.txt", ["red.png\t1"], "%s")
        >>> stream = P.io.StreamDef("image", transforms=[P.io.transforms.color(contrast_radius=0.2)])
        >>> source = P.io.MinibatchSource(P.io.ImageDeserializer("map.txt", {"pixels": stream}))
        >>> 204 <= source.next_minibatch(1)[source.streams.pixels].asarray().max().item() <= 255
        True
    """
    radii = {"brightness": brightness_radius, "contrast": contrast_radius, "saturation": saturation_radius}
    if wrong := [name for name, radius in radii.items() if not 0 <= real_number(radius, f"{name}_radius") <= 1]:
        raise ArgumentError(f"{wrong[0]}_radius must be from 0 to 1, not {radii[wrong[0]]}")
    return Color(**radii)


@dataclass(frozen=True)
class Color(Transform):
    brightness: float
    contrast: float
    saturation: float

    def _apply(self, image: Array, random: Random, view: int) -> Array:
        shift, gain, vividness = (random.uniform(-x, x) for x in (self.brightness, self.contrast, self.saturation))
        image = image.astype(np.float32)
        if self.brightness or self.contrast:
            image = (image * (1 + gain) + shift * image.mean()).clip(0, _BRIGHTEST)
        if self.saturation:
            # With hue and value fixed, each channel's distance from the brightest is proportional to the saturation.
            brightest = image.max(0)
            spread = brightest - image.min(0)
            most = np.divide(brightest, spread, out=np.ones_like(spread), where=spread > 0)
            image = brightest - (brightest - image) * np.minimum(1 + vividness, most)
        return image


def _rounded(x: float) -> int:
    return math.floor(x + 0.5)


def _one_of(name: str, value: str, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        raise ArgumentError(f"{name} must be one of {quoted(choices)}, not {value!r}")
    return value.lower()


def _pair(name: str, value: Any) -> tuple[Any, Any]:
    if np.shape(value) not in ((), (2,)) or np.asarray(value).dtype.kind not in "iuf":
        raise ArgumentError(f"{name} must be a number or a pair of them, not {value!r}")
    first, second = np.broadcast_to(value, 2).tolist()
    return first, second


def _range(name: str, value: Any, most: float, unused: Range | None) -> Range:
    low, high = _pair(name, value)
    if (low, high) != unused and not 0 < low <= high <= most:
        raise ArgumentError(f"{name} must be above 0 and at most {most}, with its lower end first, not {value!r}")
    return low, high
