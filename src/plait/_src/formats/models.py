"""Saving, loading and restoring models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from plait._src.base.errors import ArgumentError, DataError, UnsupportedError, entry_point
from plait._src.base.files import FilePath, Source, read_bytes, reading, source_name
from plait._src.base.outputs import replacing
from plait._src.formats import legacy, onnx
from plait._src.formats.dictionary import decode, write_dictionary
from plait._src.formats.loading import build_graph
from plait._src.formats.records import StoredModel, from_dictionary, to_dictionary
from plait._src.formats.restoring import restore
from plait._src.formats.saving import Recorder
from plait._src.model.graph.conveniences import ModelFormat
from plait._src.model.graph.facts import node_of
from plait._src.model.graph.function import Function, function_of, whole_graph
from plait._src.model.graph.variable import Variable


def _check_format(format: Any) -> None:
    if not isinstance(format, ModelFormat):
        raise ArgumentError(f"the format must be a ModelFormat, not {format!r}")
    if format is ModelFormat.ONNX:
        onnx.require_onnx()


def _parse(data: bytes) -> StoredModel:
    if onnx.is_model(data):
        raise DataError("it is an ONNX model", hint="Load it with format=ModelFormat.ONNX.")
    return legacy.parse(data) if data.startswith(legacy.MAGIC) else from_dictionary(decode(data, keeps_version=True))


def model_dictionary(function: Function) -> dict[str, Any]:
    """What a model's file holds. The arrays are the live ones."""
    model = Recorder(node_of(function)).model
    model.name = function.name
    return to_dictionary(model)


def restore_from_dictionary(function: Function, dictionary: Mapping[str, Any]) -> None:
    restore(node_of(function), from_dictionary(dictionary))


@entry_point
def save_model(
    function: Function,
    path: FilePath,
    format: ModelFormat = ModelFormat.CNTKv2,
    external_weights: bool = False,
    dynamic: bool = False,
) -> None:
    """Write a version 2 model, which is always dynamic, or ONNX. If this fails, the previous file is still there."""
    _check_format(format)
    function = whole_graph(function)
    if format is ModelFormat.ONNX:
        from plait._src.formats.onnx.export import export_model

        export_model(function, path, dynamic=dynamic, external_weights=external_weights)
    elif external_weights:
        raise UnsupportedError("use_external_files_to_store_parameters is supported only for ModelFormat.ONNX")
    else:
        write_dictionary(model_dictionary(function), path)


def save_stream(outputs: Sequence[Variable], path: FilePath, external_weights: bool, as_ids: bool) -> None:
    """Write ONNX that takes a chunk at a time."""
    onnx.require_onnx()
    from plait._src.formats.onnx.export.streaming import export_stream

    export_stream(outputs, path, external_weights=external_weights, as_ids=as_ids)


@entry_point
def save_legacy_model(function: Function, path: FilePath) -> None:
    """Write a version 1 model, which has no blocks, and lacks some operations."""
    recorder = Recorder(node_of(function))
    pieces = legacy.serialize(recorder.model, recorder.shape_of)
    with replacing(path) as file:
        file.writelines(pieces)


@entry_point
def load_model(source: Source, format: ModelFormat = ModelFormat.CNTKv2) -> Function:
    """Read a version 1, version 2 or ONNX model from a file, or from the bytes of one."""
    _check_format(format)
    if format is ModelFormat.ONNX:
        return _load_onnx(source)
    data = read_bytes(source)
    with reading(source, "load"):
        return _build(_parse(data), source)


def _build(model: StoredModel, source: Source) -> Function:
    root = build_graph(model, source_name(source))
    return function_of(root, name=None if model.name == root.name else model.name)


def _load_onnx(source: Source) -> Function:
    from plait._src.formats.onnx.importing import import_model
    from plait._src.formats.onnx.origin import recall

    data = read_bytes(source)
    with reading(source, "load"):
        if (model := recall(data, source)) is not None:
            return _build(model, source)
    return import_model(source)


@entry_point
def restore_model(function: Function, source: Source) -> None:
    """Give a network the parameters, constants and random state that were saved from one that computes the same."""
    data = read_bytes(source)
    with reading(source, "restore from"):
        restore(node_of(function), _parse(data))
