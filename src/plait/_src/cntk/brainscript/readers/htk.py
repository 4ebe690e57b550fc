"""`HTKMLFReader` and the HTK deserializers: speech features, and a label for each frame."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from plait._src.cntk.brainscript.config import Block
from plait._src.cntk.brainscript.readers.request import Request, data_file, declaration, dimension, stream_blocks
from plait._src.data.files import DataFile
from plait._src.data.htk import FeatureReader
from plait._src.data.mlf import binary_labels, text_labels
from plait._src.data.reader import Reader

_WIDEST_CONTEXT = 1 << 16
_FEATURE_KEYS = "dim", "scpFile", "contextWindow", "prefixPathInSCP", "expandToUtterance", "type"
_LABEL_KEYS = "dim", "labelDim", "mlfFile", "mlfFileList", "labelMappingFile", "labelType", "phoneBoundaries", "type"


class _Script(DataFile):
    """A script file whose paths are inside another folder."""

    def __init__(self, name: str, folder: str) -> None:
        super().__init__(name)
        self._folder = folder

    def resolve(self, name: str) -> str:
        if not self._folder or name.startswith("..."):
            return super().resolve(name)
        return os.path.abspath(os.path.join(self._folder, name.replace("\\", "/").lstrip("/")))


def open_speech(block: Block, request: Request) -> Sequence[Reader]:
    """A block is features if it has a script file. The first of those decides the order."""
    for key in ("lattices", "hmms"):
        block.refuse(key, hint="There is no lattice training.", inherit=False)
    streams = stream_blocks(block)
    features = [stream for stream in streams if stream.has("scpFile", inherit=False)]
    if not features:
        raise block.error("HTKMLFReader needs a block of features, with scpFile and dim")
    labels = [stream for stream in streams if stream not in features]
    request.settings.is_joined = True
    return [*_open(features, _features, request), *_open(labels, _labels, request)]


def open_features(block: Block, request: Request) -> Sequence[Reader]:
    return _open(block.block("input").sub_blocks(), _features, request)


def open_labels(block: Block, request: Request) -> Sequence[Reader]:
    return _open(block.block("input").sub_blocks(), _labels, request)


def open_binary_labels(block: Block, request: Request) -> Sequence[Reader]:
    return _open(block.block("input").sub_blocks(), _binary_labels, request)


def _open(streams: Sequence[Block], opener: Callable[[Block, Request], Reader], request: Request) -> list[Reader]:
    for stream in streams:
        stream.ignore(*(_FEATURE_KEYS if opener is _features else _LABEL_KEYS))
    return [opener(stream, request) for stream in streams if request.wants(stream)]


def _features(stream: Block, request: Request) -> Reader:
    """`dim` includes the context. Without a `contextWindow`, it is as wide on both sides as `dim` asks for."""
    stream.choice("type", ["real"], "real", inherit=False)
    size, context = dimension(stream, "dim"), _context(stream)
    if size % (frames := 1 + sum(context)):
        raise stream.value("dim").error(f"it must be a multiple of the {frames} frames in contextWindow")
    prefix = stream.value("prefixPathInSCP").file_name() if stream.text("prefixPathInSCP", "") else ""
    options: dict[str, Any] = {"broadcast": True} if stream.flag("expandToUtterance", False) else {}
    declared = declaration(stream, size // frames, **options)
    return FeatureReader(declared, [_Script(data_file(stream, "scpFile").name, prefix)], context, request.settings)


def _context(stream: Block) -> tuple[int, int]:
    match stream.array("contextWindow", lambda value: value.integer(minimum=0, maximum=_WIDEST_CONTEXT), [1]):
        case [frames] if frames % 2:
            return frames // 2, frames // 2
        case [before, after]:
            return before, after
    raise stream.value("contextWindow").error("it must be an odd number of frames, or before:after")


def _labels(stream: Block, request: Request) -> Reader:
    stream.choice("labelType", ["category"], "category", inherit=False)
    stream.refuse("labelToTargetMappingFile", inherit=False)
    mapping = data_file(stream, "labelMappingFile") if stream.text("labelMappingFile", "") else None
    declared = declaration(stream, dimension(stream, "labelDim", "dim"), is_sparse=True)
    return text_labels(declared, _label_files(stream), mapping, stream.flag("phoneBoundaries", False), request.settings)


def _binary_labels(stream: Block, request: Request) -> Reader:
    declared = declaration(stream, dimension(stream, "labelDim", "dim"), is_sparse=True)
    return binary_labels(declared, _label_files(stream), request.settings)


def _label_files(stream: Block) -> list[DataFile]:
    if stream.has("mlfFile") or not stream.has("mlfFileList"):
        return [data_file(stream, "mlfFile")]
    listing = data_file(stream, "mlfFileList")
    return [DataFile(listing.resolve(name)) for _, name in listing.lines()]
