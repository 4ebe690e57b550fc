"""Models of any kind, recognised by their contents."""

from __future__ import annotations

import enum
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, DataError
from plait._src.base.files import FilePath, existing_file
from plait._src.cli.results import chosen_outputs
from plait._src.formats import legacy, onnx
from plait._src.formats.dictionary import is_dictionary
from plait._src.model.graph.conveniences import ModelFormat
from plait._src.model.graph.function import Function
from plait._src.model.ops import combine, constant, minus

_HEAD_BYTES = 4096
_KALDI_TOKEN = re.compile(rb"(\0B)?<[A-Z]\w*> ")
"""How Kaldi's other kinds of model begin. Its reader says why it cannot use them."""


class ModelKind(enum.Enum):
    CNTK = "CNTK"
    KALDI = "Kaldi"
    ONNX = "ONNX"


def kind_of(path: FilePath) -> ModelKind:
    from plait._src.kaldi import files as kaldi

    with existing_file(path).open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if onnx.is_model(head):
        return ModelKind.ONNX
    if head.startswith(legacy.MAGIC) or is_dictionary(head):
        return ModelKind.CNTK
    if kaldi.is_model(head) or _KALDI_TOKEN.match(head):
        return ModelKind.KALDI
    reason = "it is not a model of Plait, CNTK, Kaldi or ONNX" if head else "it is empty"
    raise DataError(f"cannot load {os.fspath(path)!r}: {reason}")


def read_function(path: FilePath, nodes: Sequence[str] = (), **kaldi_options: Any) -> Function:
    """The model, or some of its `nodes`."""
    if (kind := kind_of(path)) is ModelKind.KALDI:
        return _kaldi_function(path, nodes, **kaldi_options)
    model = Function.load(path, format=ModelFormat.ONNX if kind is ModelKind.ONNX else ModelFormat.CNTKv2)
    return combine(list(chosen_outputs(model, nodes).values())) if nodes else model


def _kaldi_function(path: FilePath, nodes: Sequence[str], use_priors: bool = False, **framing: int) -> Function:
    from plait._src import kaldi
    from plait._src.kaldi.parts import parts_of

    if len(nodes) > 1:
        raise ArgumentError("only one node of a Kaldi model can be chosen")
    network, (output,) = kaldi.load(path), nodes or ["output"]
    scores = network.as_function(output=output, **framing)
    if not use_priors:
        return scores
    acoustic = parts_of(network).acoustic
    if acoustic is None or acoustic.priors.shape != scores.shape:
        raise DataError(f"{os.fspath(path)!r} has no priors for the node {output!r}")
    log_priors = constant(np.log(acoustic.priors, dtype=scores.dtype), name="log_priors")
    return minus(scores, log_priors, name=output)
