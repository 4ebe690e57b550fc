"""From an ONNX file to an ordinary graph."""

from __future__ import annotations

from contextlib import suppress

from onnx import ModelProto

from plait._src.base.errors import entry_point
from plait._src.base.files import Source, damaged, read_bytes, reading
from plait._src.formats.onnx.declarations import Description, describe
from plait._src.formats.onnx.importing.boundary import make_function, make_inputs
from plait._src.formats.onnx.importing.graphs import Scope, blaming, standard_opset
from plait._src.formats.onnx.importing.messages import ArrayReader, parse
from plait._src.formats.onnx.importing.shared import Model
from plait._src.formats.onnx.importing.tensors import BatchConflict
from plait._src.model.graph.dialects import Dialect, speaking
from plait._src.model.graph.function import Function


@entry_point
def import_model(source: Source) -> Function:
    """Read an ONNX model from a file, or from the bytes of one. It takes and gives arrays of ONNX's shapes."""
    data, arrays = read_bytes(source), ArrayReader(source)
    with reading(source, "load"), blaming(""), speaking(Dialect.PLAIT):
        model = parse(data)
        # The first choice of a batch axis that suits all the model's recurrences.
        with suppress(BatchConflict):
            if not _is_for_cntk(model):
                return _build(model, arrays, with_batch=True)
        with suppress(BatchConflict):
            return _build(model, arrays)
        return _build(model, arrays, batch_size=1)


def _is_for_cntk(model: ModelProto) -> bool:
    """Programs written for CNTK expect its files back without dynamic axes."""
    has_lengths = any(each.name.endswith("_lengths") for each in model.graph.input)
    return model.producer_name.lower() in ("cntk", "plait") and not has_lengths


def _build(model: ModelProto, arrays: ArrayReader, with_batch: bool = False, batch_size: int | None = None) -> Function:
    graph = model.graph
    initialized = {tensor.name for tensor in graph.initializer}
    inputs, batch = make_inputs([each for each in graph.input if each.name not in initialized], with_batch)
    batch.size = batch_size or batch.size
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    shared = Model(arrays, functions, batch, has_initializers=bool(initialized))
    results = Scope(shared, standard_opset(model.opset_import)).run(graph, inputs)
    if len(results) != len(graph.output):
        raise damaged("one of its outputs has no name")
    function = make_function(inputs, list(zip(graph.output, results, strict=True)), batch)
    describe(function, Description.of(model))
    return function
