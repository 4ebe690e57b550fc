"""Writing a model as ONNX.

The graph is lowered to the IR, whose few primitives cover every operation, except where ONNX has an operator of its
own (`natives`). Sequences become padded tensors (`axes`, `rows`), and each cycle becomes a Scan (`loops`).
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from plait._src.base.files import FilePath
from plait._src.engine.ir.traversal import postorder
from plait._src.formats.onnx import origin
from plait._src.formats.onnx.declarations import (
    Declaration,
    declared_inputs,
    declared_output,
    description_of,
    undeclared,
)
from plait._src.formats.onnx.export.interface import Interface
from plait._src.formats.onnx.export.lowering import ExportLowering, input_dtypes, prepared
from plait._src.formats.onnx.export.tensors import Names, Tensor
from plait._src.formats.onnx.export.translation import Translation
from plait._src.formats.onnx.export.writing import assemble, stored_tensor, write
from plait._src.model.graph.function import Function
from plait._src.model.graph.lowering import unbound_placeholder
from plait._src.model.graph.node import sources
from plait._src.model.graph.stored import Stored
from plait._src.model.graph.variable import Variable

_BATCHED_IN_CNTK = {
    *("BatchNormalization", "Convolution", "Crop", "DepthToSpace", "GlobalAveragePooling", "GlobalMaxPooling"),
    *("ImageScaler", "LayerNormalization", "LocalResponseNormalization", "MeanVarianceNormalization", "Pooling"),
    "SpaceToDepth",
}
"""CNTK exports a model for a batch of one, unless it has one of these operations."""


def export_model(
    function: Function, path: FilePath, *, dynamic: bool, external_weights: bool = False, as_ids: bool = False
) -> None:
    """A `dynamic` model takes any batch, with a length for each sequence. Any other has CNTK's shapes."""
    arguments, outputs = function.arguments, function.outputs
    if function.placeholders:
        raise unbound_placeholder(function.placeholders[0], outputs)
    imported = declared_inputs(function)
    if len(imported) == len(arguments) and any(x.has_batch_axis() for x in arguments):
        dynamic = True  # The file that it came from took any batch.
    names = Names()
    input_names = [names.claim(x.name or ("input" if dynamic else x.uid)) for x in arguments]
    output_names = _output_names(function, names, dict(zip(arguments, input_names, strict=True)), dynamic)
    declared = _by_name(function, imported, [*input_names, *output_names])
    description = description_of(function)
    lowering = ExportLowering(outputs, arguments, as_ids or description.takes_ids)
    program = prepared(lowering.named_program())

    translation = Translation(names)
    is_batched = dynamic or any(x.has_batch_axis() for x in imported)
    is_batched = is_batched or any(map(_is_batched_in_cntk, postorder(outputs, sources)))
    interface = Interface(translation.axes, dynamic, is_batched, declared)
    types = program.inputs[: len(arguments)]
    inputs = interface.add_inputs(input_names, types, input_dtypes(arguments, types))
    interface.meet(program.requirements)
    weights: dict[str, Stored] = {}

    def input_at(position: int) -> Tensor:
        if position < len(inputs):
            return inputs[position]
        return stored_tensor(translation.graph, lowering.arrays[position], lowering.weights.get(position), weights)

    spaces = [program[number].type.space for number in program.outputs]
    for name, y, x, space in zip(output_names, outputs, translation.run(program, input_at), spaces, strict=True):
        if not dynamic and not arguments and _is_batched_in_cntk(y):
            interface.add_batch_of_one(name, x)
        else:
            interface.add_output(name, x, space)
    for name, space in zip(output_names, spaces, strict=True):
        interface.add_lengths(name, space)

    model = assemble(translation.graph, interface, weights, function.name or "model")
    description.write_to(model)
    if dynamic:
        origin.record(model, function, weights)
    else:
        pairs = zip([*arguments, *outputs], [*input_names, *output_names], strict=True)
        model.graph.doc_string = "<<<Uid, ONNXNodeName>>> pair: " + " ".join(f"<<<{x.uid}, {y}>>>" for x, y in pairs)
    write(model, translation.graph.arrays, path, external_weights)


def _output_names(function: Function, names: Names, inputs: Mapping[Variable, str], dynamic: bool) -> list[str]:
    """An imported file may list an input among its outputs, or an output twice. Such a name is used again."""
    named, output_names = {(name, x) for x, name in inputs.items()}, []
    for y in function.outputs:
        if declared_output(y) and (y.name, undeclared(y)) in named:
            output_names.append(y.name)
        else:
            output_names.append(names.claim(y.name or ("output" if dynamic else y.uid)))
            named.add((output_names[-1], undeclared(y)))
    return output_names


def _by_name(
    function: Function, imported: Mapping[Variable, Declaration], names: Sequence[str]
) -> dict[str, Declaration]:
    """`names` are those of the inputs and then the outputs."""
    outputs = [declared_output(y) for y in function.outputs]
    if len(imported) < len(function.arguments):  # Other inputs may give the outputs other sizes.
        outputs = [each and replace(each, sizes=()) for each in outputs]
    declared: dict[str, Declaration] = {}
    for name, declaration in zip(names, [*map(imported.get, function.arguments), *outputs], strict=True):
        if declaration:
            declared.setdefault(name, declaration)
    return declared


def _is_batched_in_cntk(x: Variable) -> bool:
    return x.owner is not None and x.owner.op_name in _BATCHED_IN_CNTK
