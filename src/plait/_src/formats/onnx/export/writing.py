"""The model's message, and its files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from plait._src.base.drafts import is_stream
from plait._src.base.errors import DataError
from plait._src.base.files import FilePath, as_path
from plait._src.base.outputs import replacing, replacing_indexed
from plait._src.engine.backends.stores import array_of
from plait._src.engine.ir.types import Array
from plait._src.formats.onnx.export.interface import Interface
from plait._src.formats.onnx.export.tensors import Graph, Tensor, element_type, needed, stored_as
from plait._src.model.graph.stored import Stored

OPSET = 21
LARGEST_INLINE = 2**31 - 2**27
"""Bytes of weights. A protobuf message, with the graph, must stay under 2 GiB."""
_SMALLEST_EXTERNAL = 1024
"""Bytes. Shape inference reads small constants, and only from the model itself."""
_ALIGNMENT = 4096


def stored_tensor(graph: Graph, stored: Any, weight: Stored | None, weights: dict[str, Stored]) -> Tensor:
    """One of a lowering's arrays. If it is the value of a `weight`, that is added to `weights`, under its new name."""
    array = array_of(stored)
    if weight is None:
        return graph.constant(array, stored_as(array.dtype))
    name = graph.names.claim(weight.name or weight.uid)
    weights[name] = weight
    return graph.initializer(name, array)


def assemble(graph: Graph, interface: Interface, weights: Mapping[str, Stored], name: str) -> ModelProto:
    """A model whose weights have no data yet."""
    nodes, read = needed(graph.main.nodes, [x.name for x in interface.outputs])

    def initializer(key: str, array: Array) -> TensorProto:
        if key not in weights:
            return numpy_helper.from_array(array, key)
        kind = "parameter" if weights[key].is_parameter else "constant"
        return TensorProto(name=key, dims=array.shape, data_type=element_type(array.dtype), doc_string=kind)

    tensors = [initializer(key, array) for key, array in graph.arrays.items() if key in read]
    return helper.make_model_gen_version(
        helper.make_graph(nodes, name, interface.inputs, interface.outputs, tensors),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="Plait",
        producer_version=version("plait"),
    )


def write(model: ModelProto, arrays: Mapping[str, Array], path: FilePath, external_weights: bool = False) -> None:
    """Weights that are external, by request or by their size, go to one file, whose name has `.data` added."""
    tensors = [tensor for tensor in model.graph.initializer if tensor.doc_string]
    is_external = external_weights or sum(arrays[tensor.name].nbytes for tensor in tensors) > LARGEST_INLINE
    external = []
    for tensor in tensors:
        if is_external and arrays[tensor.name].nbytes >= _SMALLEST_EXTERNAL:
            external.append(tensor)
        else:
            tensor.raw_data = bytes(_little_endian(arrays[tensor.name]))
    if external:
        _write_with_data(model, external, arrays, as_path(path))
    else:
        with replacing(path) as file:
            file.write(model.SerializeToString())


def _write_with_data(
    model: ModelProto, tensors: Sequence[TensorProto], arrays: Mapping[str, Array], target: Path
) -> None:
    if is_stream(target):
        raise DataError(f"cannot save to {str(target)!r}: a model with external weights needs a file beside them")
    locations = [tensor.external_data.add(key="location") for tensor in tensors]

    def graph_for(data_path: str) -> bytes:
        for location in locations:
            location.value = Path(data_path).name
        return model.SerializeToString()

    # The onnx package refuses external data that has a second link.
    with replacing_indexed(target.with_name(target.name + ".data"), target, graph_for, may_link=False) as weights:
        for tensor in tensors:
            data = _little_endian(arrays[tensor.name])
            weights.write(bytes(-weights.tell() % _ALIGNMENT))
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="offset", value=str(weights.tell()))
            tensor.external_data.add(key="length", value=str(len(data)))
            weights.write(data)


def _little_endian(array: Array) -> memoryview:
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data
