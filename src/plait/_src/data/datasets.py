"""Reading the classic image sets from a folder. Nothing is downloaded."""

from __future__ import annotations

import gzip
import math
import struct
import zlib
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from plait._src.base.errors import ArgumentError, DataError, entry_point
from plait._src.base.files import FilePath, as_path, path_text
from plait._src.engine.ir.types import Array

_IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_LARGEST_IDX = 1 << 34
_CHUNK = 1 << 24
_CIFAR_SHAPE = (3, 32, 32)


class Images(NamedTuple):
    """A set of labelled images, which also unpacks as `images, labels`.

    Attributes:
        images: Pixels as float32 from 0 to 1, of shape (count, channels, height, width).
        labels: The class number of each image, as int64.
    """

    images: Array
    labels: Array


@entry_point
def read_idx(path: FilePath) -> Array:
    """The array in the IDX file `path`, of up to 16 GiB, which is read through gzip if its name ends in .gz.

    It has the file's own shape and element type.

    Example:
        >>> np.array((0x801, 3, [5, 0, 4]), ">u4,>u4,3u1").tofile("labels.idx")  # Type and rank, size, elements
        >>> P.datasets.read_idx("labels.idx")
        array([5, 0, 4], dtype=uint8)
    """
    try:
        with gzip.open(path) if path_text(path).endswith(".gz") else open(path, "rb") as file:
            zeros, code, rank = struct.unpack(">HBB", file.read(4))
            if zeros or code not in _IDX_TYPES or rank > 32:
                raise DataError(f"{path} is not an IDX file", hint="If it is compressed, its name must end in .gz.")
            shape, dtype = struct.unpack(f">{rank}I", file.read(4 * rank)), np.dtype(_IDX_TYPES[code])
            if (size := math.prod(shape) * dtype.itemsize) > _LARGEST_IDX:
                raise DataError(f"{path} declares the shape {shape}, which is over the limit of 16 GiB")
            # In pieces, so that memory follows what the file holds and not what it declares.
            data = bytearray()
            while len(data) <= size and (piece := file.read(_CHUNK)):
                data += piece
    except (struct.error, EOFError, gzip.BadGzipFile, zlib.error) as cause:
        raise DataError(f"{path} is cut short or damaged ({cause})") from None
    if len(data) != size:
        found = f"only {len(data)}" if len(data) < size else "more"
        raise DataError(f"{path} declares the shape {shape}, which needs {size} bytes, and holds {found}")
    return np.frombuffer(data, dtype).astype(dtype.newbyteorder("="), copy=False).reshape(shape)


def _check_part(part: str) -> None:
    if part not in ("train", "test"):
        raise ArgumentError(f"part is {part!r}; it may be 'train' or 'test'")


def _only_file(folder: Path, patterns: list[str]) -> Path:
    """A file and its compressed copy count as one."""
    found = {path.name.removesuffix(".gz"): path for pattern in patterns for path in sorted(folder.glob(pattern))}
    if not found:
        raise FileNotFoundError(f"the folder {folder} has no file named like {patterns[0]}")
    if len(found) > 1:
        raise DataError(f"the folder {folder} has several sets: {', '.join(found)}", hint="Read one with read_idx.")
    return found.popitem()[1]


def _as_images(pixels: Array, labels: Array) -> Images:
    return Images(np.divide(pixels, 255, dtype=np.float32), labels.astype(np.int64))


@entry_point
def load_mnist(folder: FilePath, part: Literal["train", "test"] = "train") -> Images:
    """Read MNIST, Fashion-MNIST or another set of IDX files that are named like theirs. Nothing is downloaded.

    Args:
        folder: It holds files such as "train-images-idx3-ubyte" and "t10k-labels-idx1-ubyte", plain or gzipped.
        part: Which of the two sets to read.

    Returns:
        The images, of shape (count, 1, height, width) with pixels from 0 to 1, and their class numbers.

    Example:
        >>> np.array(([0x803, 1, 28, 28], 0), ">4u4,784u1").tofile("train-images-idx3-ubyte")  # One black image
        >>> np.array(([0x801, 1], 7), ">2u4,u1").tofile("train-labels-idx1-ubyte")
        >>> images, labels = P.datasets.load_mnist(".")
        >>> images.shape, labels.tolist()
        ((1, 1, 28, 28), [7])
    """
    _check_part(part)
    stems = ["train"] if part == "train" else ["t10k", "test"]
    paths = [_only_file(as_path(folder), [f"*{stem}-{kind}?idx*" for stem in stems]) for kind in ("images", "labels")]
    pixels, labels = map(read_idx, paths)
    if pixels.ndim != 3 or pixels.dtype != np.uint8 or labels.shape != pixels.shape[:1]:
        raise DataError(
            f"{paths[0]} holds {pixels.dtype} {pixels.shape}, and {paths[1]} {labels.shape}: not labelled images"
        )
    return _as_images(pixels[:, None], labels)


@entry_point
def load_cifar(folder: FilePath, part: Literal["train", "test"] = "train", coarse: bool = False) -> Images:
    """Read the binary version of CIFAR-10 or CIFAR-100. Nothing is downloaded.

    Args:
        folder: It holds CIFAR-10's "data_batch_1.bin" and so on and "test_batch.bin", or CIFAR-100's "train.bin" and
            "test.bin".
        part: Which of the two sets to read.
        coarse: Whether the labels are CIFAR-100's 20 superclasses.

    Returns:
        The images, of shape (count, 3, 32, 32) in red, green and blue from 0 to 1, and their class numbers.

    Example:
        >>> np.array([7] + [255] * 3072, np.uint8).tofile("test_batch.bin")  # One white image
        >>> images, labels = P.datasets.load_cifar(".", "test")
        >>> images.shape, images.max().item(), labels.tolist()
        ((1, 3, 32, 32), 1.0, [7])
    """
    _check_part(part)
    paths, label_bytes = sorted(as_path(folder).glob("data_batch_*.bin" if part == "train" else "test_batch.bin")), 1
    if not paths:
        paths, label_bytes = list(as_path(folder).glob(f"{part}.bin")), 2
    if not paths:
        raise FileNotFoundError(
            f"the folder {folder} has neither CIFAR-10's *_batch*.bin files nor CIFAR-100's {part}.bin"
        )
    gaps = [n for n in range(1, len(paths) + 1) if not Path(folder, f"data_batch_{n}.bin").exists()]
    if gaps and part == "train" and label_bytes == 1:
        raise FileNotFoundError(f"the folder {folder} has {paths[-1].name}, but no data_batch_{gaps[0]}.bin")
    if coarse and label_bytes == 1:
        raise ArgumentError(f"{folder} holds CIFAR-10, which has no coarse labels")
    width, parts = label_bytes + math.prod(_CIFAR_SHAPE), []
    for path in paths:
        parts.append(np.fromfile(path, np.uint8))
        if not parts[-1].size or parts[-1].size % width:
            raise DataError(f"{path} has {parts[-1].size} bytes, which is no whole number of records of {width}")
    records = np.concatenate(parts).reshape(-1, width)
    return _as_images(records[:, label_bytes:].reshape(-1, *_CIFAR_SHAPE), records[:, 0 if coarse else label_bytes - 1])
