"""Models of any kind, recognised by their contents."""

from __future__ import annotations

import enum
from typing import Any

from plait.formats import onnx
from plait.formats.files import FilePath, existing_file
from plait.graph.function import Function, ModelFormat

_HEAD_BYTES = 4096


class ModelKind(enum.Enum):
    CNTK = "CNTK"
    KALDI = "Kaldi"
    ONNX = "ONNX"


def kind_of(path: FilePath) -> ModelKind:
    """Whatever is neither Kaldi's nor ONNX is left to CNTK's readers, to say what is wrong with it."""
    from plait.kaldi.files import is_model

    with existing_file(path).open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return ModelKind.ONNX if onnx.is_model(head) else ModelKind.KALDI if is_model(head) else ModelKind.CNTK


def read_function(path: FilePath, **kaldi_options: Any) -> Function:
    if (kind := kind_of(path)) is ModelKind.KALDI:
        from plait import kaldi

        return kaldi.load(path).as_function(**kaldi_options)
    return Function.load(path, format=ModelFormat.ONNX if kind is ModelKind.ONNX else ModelFormat.CNTKv2)
