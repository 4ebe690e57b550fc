"""Minibatch sources, and readers for the file formats that feed them."""

from plait.io import transforms
from plait.io._cbf import CBFDeserializer
from plait.io._ctf import CTFDeserializer, sequence_to_cntk_text_format
from plait.io._htk import HTKFeatureDeserializer, LatticeDeserializer
from plait.io._images import Base64ImageDeserializer, ImageDeserializer
from plait.io._mlf import HTKMLFBinaryDeserializer, HTKMLFDeserializer
from plait.io._source import DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS, FULL_DATA_SWEEP, INFINITELY_REPEAT, MinibatchSource
from plait.io._streams import StreamConfiguration, StreamDef, StreamInformation
from plait.io._user_deserializer import UserDeserializer
from plait.io._user_sources import MinibatchSourceFromData, UserMinibatchSource
from plait.runtime.values import MinibatchData
from plait.variables import Record as StreamDefs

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
