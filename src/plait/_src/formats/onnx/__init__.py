"""ONNX models. The modules beneath this one need the `onnx` package, and are imported on first use."""

from __future__ import annotations

from importlib.util import find_spec

from plait._src.base.errors import UnsupportedError
from plait._src.base.messages import how_to_install

LENGTHS = "_lengths"
"""Added to the name of a sequence input or output, it names the lengths of its sequences."""

STATE = "state"
"""Is in the names of the inputs and outputs that carry a stream's state, and in no others."""

END = "end"
"""The input that ends a stream."""

UNNAMED = "plait/"
"""Begins the name that an exported node gets if the user gave it none."""

_OLDEST_IR_VERSION = 3


def require_onnx() -> None:
    if find_spec("onnx") is None:
        raise UnsupportedError("ONNX models need the onnx package", hint=how_to_install("onnx"))


def is_model(head: bytes) -> bool:
    """By a file's first bytes. CNTK's files begin with the same field, but as a version of 1."""
    return len(head) > 1 and head[0] == 0x08 and _OLDEST_IR_VERSION <= head[1] < 0x80
