"""The model's message, and its files."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from importlib.metadata import version

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from plait._src.base.files import FilePath, as_path, replacing
from plait._src.engine.ir.types import Array
from plait._src.formats.onnx.export.interface import Interface
from plait._src.formats.onnx.export.tensors import Graph, element_type, needed
from plait._src.model.graph.variable import Stored

OPSET = 21
LARGEST_INLINE = 2**31 - 2**27
"""Bytes of weights. A protobuf message, with the graph, must stay under 2 GiB."""
_SMALLEST_EXTERNAL = 1024
"""Bytes. Shape inference reads small constants, and only from the model itself."""
_ALIGNMENT = 4096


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
    target = as_path(path)
    weights_path = target.with_name(target.name + ".data")
    tensors = [tensor for tensor in model.graph.initializer if tensor.doc_string]
    is_external = external_weights or sum(arrays[tensor.name].nbytes for tensor in tensors) > LARGEST_INLINE
    with ExitStack() as files:
        file, weights = files.enter_context(replacing(target)), None
        for tensor in tensors:
            array = arrays[tensor.name]
            data = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data
            if not is_external or array.nbytes < _SMALLEST_EXTERNAL:
                tensor.raw_data = bytes(data)
                continue
            weights = weights or files.enter_context(replacing(weights_path))
            weights.write(bytes(-weights.tell() % _ALIGNMENT))
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in {"location": weights_path.name, "offset": weights.tell(), "length": len(data)}.items():
                tensor.external_data.add(key=key, value=str(value))
            weights.write(data)
        file.write(model.SerializeToString())
