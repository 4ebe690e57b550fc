"""What an imported file declared about itself, kept so that an export can take that file's place.

Each input and output passes through an alias, whose custom attributes hold its declaration. So the declarations
survive cloning and Plait's own files, and one is gone as soon as its input or output has been replaced.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from plait._src.formats.records import interpreting
from plait._src.model.graph.facts import node_of, nodes_behind, operands_of, operation_behind
from plait._src.model.graph.function import Function, apply
from plait._src.model.graph.operation import NoOp
from plait._src.model.graph.variable import Variable, source_of
from plait._src.model.ops.sized import ReshapeTo

INPUT, OUTPUT, DESCRIPTION = "onnx_input", "onnx_output", "onnx_model"
"""Keys among the custom attributes. Model files hold them."""
GRAPH, DIGEST = "plait.graph", "plait.digest"
"""Keys in the metadata that are true of one file only."""
_HELD_AS = "held_as"


@dataclass(frozen=True)
class Declaration:
    """Of an input or an output. A free size is given by its name, or by the empty string."""

    name: str
    element_type: int
    sizes: Sequence[int | str]

    @staticmethod
    def of(info: ValueInfoProto) -> Declaration:
        tensor = info.type.tensor_type
        sizes = [n.dim_value if n.HasField("dim_value") and n.dim_value >= 0 else n.dim_param for n in tensor.shape.dim]
        return Declaration(info.name, tensor.elem_type, sizes)


@dataclass(frozen=True)
class Description:
    """What a runtime tells its caller about a model, such as a recogniser's alphabet."""

    metadata: Mapping[str, str] = field(default_factory=dict)
    doc_string: str = ""
    domain: str = ""
    version: str = "0"
    """As text, since Plait's files hold no negative number of 64 bits."""
    takes_ids: bool = False
    """Whether Plait's sparse inputs are integers in the file."""

    @staticmethod
    def of(model: ModelProto, takes_ids: bool = False) -> Description:
        metadata = {_text(x.key): _text(x.value) for x in model.metadata_props if x.key not in (GRAPH, DIGEST)}
        return Description(metadata, _text(model.doc_string), _text(model.domain), str(model.model_version), takes_ids)

    def write_to(self, model: ModelProto) -> None:
        with interpreting():
            helper.set_model_props(model, dict(sorted(self.metadata.items())))
            if self.doc_string:
                model.doc_string = self.doc_string
            if self.domain:
                model.domain = self.domain
            if int(self.version):
                model.model_version = int(self.version)


def _text(entry: str | bytes) -> str:
    """The protobuf library gives bytes for a string that is not UTF-8."""
    return entry if isinstance(entry, str) else entry.decode(errors="replace")


def declaring(x: Variable, key: str, info: ValueInfoProto, name: str = "") -> Function:
    """An alias of `x`, which is an `INPUT` or an `OUTPUT`."""
    alias = apply(NoOp(), x, name=name)
    alias.custom_attributes = {key: {**vars(Declaration.of(info)), _HELD_AS: _form(x)}}
    return alias


def _form(x: Variable) -> str:
    return f"{np.dtype(x.dtype).name} {len(x.dynamic_axes)} {list(x.shape)}"


def _declaration(x: Variable, entry: Any) -> Declaration | None:
    """Unless the variable has been given another name, type or shape since."""
    with interpreting():
        if entry is None or (entry["name"], entry[_HELD_AS]) != (x.name, _form(x)):
            return None
        TensorProto.DataType.Name(code := int(entry["element_type"]))
        return Declaration(x.name, code, [n if isinstance(n, str) else int(n) for n in entry["sizes"]])


def declared_inputs(function: Function) -> dict[Variable, Declaration]:
    """For those arguments that still stand where the file's inputs did."""
    found: dict[Variable, Declaration | None] = {}
    for node in nodes_behind(function.outputs):
        if INPUT in node.custom_attributes and (x := source_of(node.inputs[0])).is_input:
            found[x] = _declaration(x, node.custom_attributes[INPUT]) or found.get(x)
    return {x: declaration for x, declaration in found.items() if declaration}


def declared_output(y: Variable) -> Declaration | None:
    return _declaration(y, _attributes(y).get(OUTPUT))


def undeclared(y: Variable) -> Variable:
    """An output, without what the importer put around it."""
    while isinstance(operation_behind(y), NoOp | ReshapeTo) and operands_of(y)[-1].shape == y.shape:
        y = operands_of(y)[-1]
    return y


def description_of(function: Function) -> Description:
    """It goes with the outputs, since it may be false of a model that was given others."""
    for y in function.outputs:
        if entry := _attributes(y).get(DESCRIPTION):
            with interpreting():
                return Description(**entry)
    return Description()


def describe(function: Function, description: Description) -> None:
    if description != Description():
        for node in filter(None, map(node_of, function.outputs)):
            node.custom_attributes[DESCRIPTION] = dict(vars(description))


def _attributes(y: Variable) -> Mapping[str, Any]:
    node = node_of(y)
    return {} if node is None else node.custom_attributes
