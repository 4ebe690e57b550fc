"""Kaldi's 46 types of component. Each class has its config keys, file layout, arithmetic and update rule. Private."""

from plait._src.kaldi.components.base import Component, Seen, Setting, Tap, Updatable
from plait._src.kaldi.components.catalogue import TYPES, Composite, from_config, read, write
from plait._src.kaldi.components.normalizing import BatchNorm
from plait._src.kaldi.components.pooling import Distribute, StatisticsExtraction, StatisticsPooling

__all__ = [
    "TYPES",
    "BatchNorm",
    "Component",
    "Composite",
    "Distribute",
    "Seen",
    "Setting",
    "StatisticsExtraction",
    "StatisticsPooling",
    "Tap",
    "Updatable",
    "from_config",
    "read",
    "write",
]
