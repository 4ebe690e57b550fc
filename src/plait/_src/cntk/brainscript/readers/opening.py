"""From a `reader` block to a `DataReader`: the kinds of reader, and the keys that they share."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait._src.cntk.brainscript.config import Block, Value
from plait._src.cntk.brainscript.config.values import Schedule, nearest
from plait._src.cntk.brainscript.readers import columns, htk, images, sentences, tagged, text_format
from plait._src.cntk.brainscript.readers.orders import Batching, Consecutive, EqualLengths, Order, Restarting
from plait._src.cntk.brainscript.readers.reader import DataReader, describe
from plait._src.cntk.brainscript.readers.request import Request
from plait._src.data.corpus import Corpus
from plait._src.data.reader import CHUNK_BYTES, Reader, Settings, Stream, Wording
from plait._src.data.source import DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS
from plait._src.data.streams import quoted
from plait._src.data.timeline import Shuffling, Timeline
from plait._src.engine.ir.types import FLOAT32, FLOAT64
from plait._src.model.graph.variable import Variable

_Opener = Callable[[Block, Request], Sequence[Reader]]

_HINTS = """
    traceLevel verbosity chunkSizeInBytes keepDataInMemory cacheIndex cacheBlockSize prefetch numCPUThreads
    multiThreadedDeserialization useMersenneTwisterRand minimizeReaderMemoryFootprint pageFilePath
    useNumericSequenceKeys hashSequenceKeys maxCacheSize module precision writerType wfile wsize wrecords windowSize
    checkData localTimeline
"""
"""Keys that only tune how CNTK reads, caches and logs."""
_OPTIONS = """
    readerType deserializers file input randomize randomizationWindow sampleBasedRandomizationWindow randomizationSeed
    seed readMethod frameMode truncated truncationLength nbruttsineachrecurrentiter miniBatchMode maxErrors
    skipSequenceIds mode wordclass unk noise_number customDelimiter customDecimalPoint
    wordContext wordMap equalLength
"""
KNOWN_KEYS = frozenset((_HINTS + _OPTIONS).split())
"""The keys of all readers. A block may hold those of several, so that a variable can choose among them."""

_WORDING = Wording(
    sparse='format = "sparse"',
    dense='format = "dense"',
    field="the input's alias",
    max_errors="maxErrors",
    longest="maxSequenceLength",
    scaling="a Scale transform",
)
_CHUNK_BYTES_IN_CNTK = 32 << 20

_DESERIALIZERS: dict[str, _Opener] = {
    "CNTKTextFormatDeserializer": text_format.open_text,
    "CNTKBinaryFormatDeserializer": text_format.open_binary,
    "ImageDeserializer": images.open_deserializer,
    "ImageDataDeserializer": images.open_deserializer,
    "Base64ImageDeserializer": images.open_base64,
    "HTKFeatureDeserializer": htk.open_features,
    "HTKDataDeserializer": htk.open_features,
    "HTKMLFDeserializer": htk.open_labels,
    "MLFDataDeserializer": htk.open_labels,
    "HTKMLFBinaryDeserializer": htk.open_binary_labels,
}


def _open_deserializers(block: Block, request: Request) -> list[Reader]:
    parts = block.blocks("deserializers")
    request.settings.is_joined = len(parts) > 1
    for part in parts:
        part.ignore(*_HINTS.split())
    return [
        x for part in parts for x in _DESERIALIZERS[part.choice("type", _DESERIALIZERS, inherit=False)](part, request)
    ]


class _Kind(NamedTuple):
    open: _Opener
    is_old: bool = False
    """Old readers count sequences where the others count samples, and have miniBatchMode."""
    defaults_to_frames: bool = False


_SENTENCES = _Kind(sentences.open_sentences, is_old=True)
_TAGGED = _Kind(tagged.open_tagged, is_old=True)
_SPEECH = _Kind(htk.open_speech, is_old=True, defaults_to_frames=True)
_NEWER_SPEECH = _Kind(htk.open_speech, defaults_to_frames=True)
_COMPOSITE = _Kind(_open_deserializers)
_KINDS = {
    "CNTKTextFormatReader": _Kind(text_format.open_text),
    "CNTKBinaryReader": _Kind(text_format.open_binary),
    "CompositeDataReader": _COMPOSITE,
    "UCIFastReader": _Kind(columns.open_columns, is_old=True, defaults_to_frames=True),
    "LMSequenceReader": _SENTENCES,
    "SequenceReader": _SENTENCES,
    "LUSequenceReader": _TAGGED,
    "ImageReader": _Kind(images.open_images),
    "HTKMLFReader": _SPEECH,
    "HTKDeserializers": _NEWER_SPEECH,
    "ExperimentalHTKMLFReader": _NEWER_SPEECH,
}
_ABSENT = "DSSMReader", "LibSVMBinaryReader", "SparsePCReader", "BinaryReader", "Kaldi2Reader"


def open_reader(
    block: Block,
    inputs: Mapping[str, Variable],
    *,
    training: bool,
    truncated: bool = False,
    writing: bool = False,
    warn: Callable[[str], None] = warnings.warn,
) -> DataReader:
    """Open the data for these inputs, by name. Streams that feed none of them are not read.

    A reader for `training` shuffles by default, and only it cuts sequences. One for `writing` keeps the file's order.
    """
    block.ignore(*KNOWN_KEYS)
    kind = _kind(block)
    settings = Settings(
        threaded=True,
        max_errors=block.integer("maxErrors", 0, minimum=0),
        show=warn,
        dtype=FLOAT64 if any(np.dtype(x.dtype) == FLOAT64 for x in inputs.values()) else FLOAT32,
        wording=_WORDING,
        keeps_keys=writing,
    )
    truncated = block.flag("truncated", truncated)
    is_speech = kind.open is htk.open_speech
    by_frame = _is_frame_mode(block, kind, truncated) and not (writing and (is_speech or kind is _COMPOSITE))
    batching = _batching(block, kind, by_frame, truncated, training)
    shuffling = _shuffling(block, training) if kind is not _TAGGED or block.has("randomize") else None

    request = Request(inputs, settings)
    readers = kind.open(block, request)
    block.ignore(*(other.name for other in block.sub_blocks()))  # They may be the streams of another reader.
    streams = [stream for reader in readers for stream in reader.streams]
    feeds = {variable: _stream_for(name, variable, streams, block, request) for name, variable in inputs.items()}
    if not readers:
        raise block.error("there is nothing to read, since the nodes that are wanted depend on no input")
    lockstep_for = "frameMode" if by_frame else "truncated" if batching.is_truncated else None
    corpus = Corpus(readers, settings, "HTKMLFReader" if is_speech else lockstep_for)
    seed = block.find("randomizationSeed", "seed")
    timeline = Timeline(
        corpus, None if writing else shuffling, by_frame, seed.integer(minimum=0) if seed else 0, math.inf, math.inf
    )
    return DataReader(_order(block, kind, timeline, batching, writing), feeds, names_sequences=writing)


def _order(block: Block, kind: _Kind, timeline: Timeline, batching: Batching, writing: bool) -> Order[Any]:
    has_equal_lengths = kind is _SENTENCES or (kind is _TAGGED and block.flag("equalLength", True))
    order: Order[Any] = (EqualLengths if has_equal_lengths and not writing else Consecutive)(timeline, batching)
    return Restarting(order) if kind is _TAGGED else order


def _kind(block: Block) -> _Kind:
    if block.has("deserializers", inherit=False) or (block.has("deserializers") and not block.has("readerType")):
        return _COMPOSITE
    value = block.value("readerType")
    if value.text().strip().lower() in map(str.lower, _ABSENT):
        raise value.error("Plait does not have that reader", hint="Convert the data for CNTKTextFormatReader.")
    return _KINDS[value.choice(_KINDS)]


def _is_frame_mode(block: Block, kind: _Kind, truncated: bool) -> bool:
    value = block.find("frameMode")
    if value is None or kind in (_SENTENCES, _TAGGED):
        return kind.defaults_to_frames and not truncated
    if value.flag() and truncated:
        raise value.error("truncated is true as well, and frames cannot be cut into pieces")
    return value.flag()


def _batching(block: Block, kind: _Kind, by_frame: bool, truncated: bool, training: bool) -> Batching:
    length = block.integer("truncationLength", 0, minimum=0) if truncated else 0
    size_is_length = truncated and not length
    parallel = Schedule([0])
    if size_is_length or (kind.is_old and not by_frame and not length):
        least = 0 if kind is _SENTENCES else 1
        parallel = block.schedule("nbruttsineachrecurrentiter", lambda value: value.integer(minimum=least), 1)
    is_full = block.choice("miniBatchMode", ("partial", "full"), "partial") == "full"
    return Batching(
        parallel,
        is_truncated=training and kind is not _TAGGED and (truncated or kind is _SENTENCES),
        truncation_length=length,
        size_is_length=size_is_length and all(parallel.values),
        drops_short=is_full and kind.is_old and by_frame,
    )


def _shuffling(block: Block, training: bool) -> Shuffling | None:
    value = block.find("randomize", inherit=training)
    samples = _samples_shuffled(value) if value else math.inf if training else 0
    if (
        not samples
        or block.choice("readMethod", ("blockRandomize", "rollingWindow", "none"), "rollingWindow") == "none"
    ):
        return None
    chunks: float = DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS
    if window := block.integer("randomizationWindow", 0, minimum=0):
        # Before it counted chunks by default, the window counted samples; no one asks for so many chunks.
        if block.flag("sampleBasedRandomizationWindow", window >= 1000):
            samples = window
        else:
            chunks = window * max(block.integer("chunkSizeInBytes", _CHUNK_BYTES_IN_CNTK) // CHUNK_BYTES, 1)
    return Shuffling(chunks if samples == math.inf else math.inf, samples)


def _samples_shuffled(value: Value) -> float:
    word = value.text().strip().lower()
    if word in ("auto", "true", "t", "1"):
        return math.inf
    if word in ("none", "false", "f", ""):
        return 0
    if not word[0].isdigit():
        raise value.error(
            "it must be true, false, auto (the same as true), none (the same as false), "
            "or the number of samples to shuffle together"
        )
    return value.integer(minimum=0)


def _stream_for(name: str, variable: Variable, streams: Sequence[Stream], block: Block, request: Request) -> int:
    number = next((n for n, stream in enumerate(streams) if stream.name.lower() == name.lower()), None)
    if number is None:
        close = nearest(name, request.offered)
        raise block.error(
            f"no stream feeds the network's input {name!r}; the streams are {quoted(request.offered) or 'missing'}",
            hint=f"Is {close!r} meant to be {name!r}?" if close else "A stream's block has the name of its input.",
        )
    found, wanted = streams[number].shape, variable.shape
    if min((*found, *wanted)) >= 0 and math.prod(found) != math.prod(wanted):
        raise request.offered.get(streams[number].name, block).error(
            f"a sample has {describe(found)}, but the network's input {name!r} takes {describe(wanted)}"
        )
    return number
