"""The graph that a dynamic model was exported from, kept in its metadata without the weights.

Padded tensors and masks are a poor way back to sequence axes, blocks and sparse inputs, so Plait reads its own
files through this record. A digest of the ONNX graph shows whether another tool has changed it since.
"""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Mapping

from onnx import ModelProto, TensorProto, helper

from plait._src.base.errors import UnsupportedError
from plait._src.base.files import Source
from plait._src.formats.codes import Op
from plait._src.formats.dictionary import decode, encode
from plait._src.formats.onnx.declarations import DESCRIPTION, DIGEST, GRAPH, Description
from plait._src.formats.onnx.importing.messages import ArrayReader, parse
from plait._src.formats.records import CUSTOM_ATTRIBUTES, StoredModel, from_dictionary, interpreting, to_dictionary
from plait._src.formats.saving import Recorder
from plait._src.model.graph.facts import node_of
from plait._src.model.graph.function import Function
from plait._src.model.graph.variable import Variable

_INITIALIZERS = "initializers"
"""One more key in the model's dictionary: for the uid of each weight, the initializer that has its value."""


def _digest(model: ModelProto) -> str:
    """Of all but the values of the weights, which may be edited. Only weights have a `doc_string`."""
    graph, digest = model.graph, hashlib.sha256()
    for part in (*graph.node, *graph.input, *graph.output):
        digest.update(part.SerializeToString(deterministic=True))
    for tensor in graph.initializer:
        digest.update(f"{tensor.name} {tensor.data_type} {list(tensor.dims)}".encode())
        digest.update(b"" if tensor.doc_string else tensor.raw_data)
    return digest.hexdigest()


def record(model: ModelProto, function: Function, weights: Mapping[str, Variable]) -> None:
    """`weights` are by the names of their initializers."""
    try:
        stored = Recorder(node_of(function)).model
    except UnsupportedError:  # Then the file is read as any other.
        return
    stored.name, places = function.name, {}
    names = {(weights.get(tensor.name), tensor.data_type): tensor.name for tensor in model.graph.initializer}
    for leaf in stored.leaves.values():
        if leaf.variable is None or leaf.value is None or leaf.dtype is None:
            continue
        if name := names.get((leaf.variable, helper.np_dtype_to_tensor_dtype(leaf.dtype))):
            places[leaf.uid], leaf.value = name, None
    for call in stored.calls.values():
        call.attributes.get(CUSTOM_ATTRIBUTES, {}).pop(DESCRIPTION, None)
    graph = b"".join(encode({**to_dictionary(stored), _INITIALIZERS: places}))
    model.metadata_props.add(key=GRAPH, value=base64.b64encode(graph).decode())
    model.metadata_props.add(key=DIGEST, value=_digest(model))


def recall(data: bytes, source: Source) -> StoredModel | None:
    """What a file was exported from, unless it has no such record or has been changed. `data` is its contents."""
    if DIGEST.encode() not in data:
        return None
    model, arrays = parse(data), ArrayReader(source)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if metadata.get(DIGEST) != _digest(model):
        return None
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    with interpreting():
        dictionary = decode(base64.b64decode(metadata[GRAPH]), keeps_version=True)
        for entry in dictionary["inputs"]:
            if name := dictionary[_INITIALIZERS].get(entry["uid"]):
                entry["value"] = arrays.read(tensors[name]).value
    stored = from_dictionary(dictionary)
    with interpreting():
        _describe(stored, model)
    return stored


def _describe(stored: StoredModel, model: ModelProto) -> None:
    """Give the outputs the file's own description, which the record leaves out so that it may be edited."""
    integers = {each.name for each in model.graph.input if each.type.tensor_type.elem_type == TensorProto.INT64}
    takes_ids = any(x.is_sparse and (x.name or "input") in integers for x in stored.leaves.values())
    if (description := Description.of(model, takes_ids)) == Description():
        return
    root = stored.calls[stored.root]
    calls = [found[0] for uid in root.inputs if (found := stored.source(uid))] if root.op is Op.Combine else [root]
    for call in calls:
        call.attributes.setdefault(CUSTOM_ATTRIBUTES, {})[DESCRIPTION] = dict(vars(description))
