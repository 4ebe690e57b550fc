"""Minibatch sources, and readers for the file formats that feed them.

A deserializer describes files, with a `StreamDef` for each stream, and a `MinibatchSource` shuffles one or several into
minibatches. `MinibatchSourceFromData` serves arrays in memory. For a format of your own, subclass `UserDeserializer`.
As a limit on samples or sweeps, `INFINITELY_REPEAT` is none; as one on samples, `FULL_DATA_SWEEP` is one pass.

`DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS` is how many chunks a source shuffles together unless it is told.
"""

from plait._src.data.cbf import CBFDeserializer
from plait._src.data.ctf import CTFDeserializer, sequence_to_cntk_text_format
from plait._src.data.htk import HTKFeatureDeserializer, LatticeDeserializer
from plait._src.data.images import Base64ImageDeserializer, ImageDeserializer
from plait._src.data.mlf import HTKMLFBinaryDeserializer, HTKMLFDeserializer
from plait._src.data.source import (
    DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS,
    FULL_DATA_SWEEP,
    INFINITELY_REPEAT,
    MinibatchSource,
)
from plait._src.data.streams import StreamConfiguration, StreamDef, StreamInformation
from plait._src.data.user_deserializer import UserDeserializer
from plait._src.data.user_sources import MinibatchSourceFromData, UserMinibatchSource
from plait._src.engine.runtime.values import MinibatchData
from plait._src.model.graph.records import Record as StreamDefs
from plait.io import transforms

__all__: list[str] = [
    "DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS",
    "FULL_DATA_SWEEP",
    "INFINITELY_REPEAT",
    "Base64ImageDeserializer",
    "CBFDeserializer",
    "CTFDeserializer",
    "HTKFeatureDeserializer",
    "HTKMLFBinaryDeserializer",
    "HTKMLFDeserializer",
    "ImageDeserializer",
    "LatticeDeserializer",
    "MinibatchData",
    "MinibatchSource",
    "MinibatchSourceFromData",
    "StreamConfiguration",
    "StreamDef",
    "StreamDefs",
    "StreamInformation",
    "UserDeserializer",
    "UserMinibatchSource",
    "sequence_to_cntk_text_format",
    "transforms",
]
