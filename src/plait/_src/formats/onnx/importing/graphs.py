"""The walk over a file's graphs and functions."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto

from plait._src.base.errors import DataError, PlaitError, UnsupportedError
from plait._src.base.files import damaged
from plait._src.engine.ir.sizes import Shape
from plait._src.engine.ir.traversal import postorder
from plait._src.formats.onnx import UNNAMED
from plait._src.formats.onnx.importing.calls import Converter, Item, OperatorCall
from plait._src.formats.onnx.importing.definitions import definition
from plait._src.formats.onnx.importing.dequantizing import with_real_weights
from plait._src.formats.onnx.importing.operators import CONVERTERS, RUNTIME_CONVERTERS
from plait._src.formats.onnx.importing.shared import Model
from plait._src.formats.onnx.importing.tensors import Tensor
from plait._src.formats.onnx.importing.weights import read_by_layers
from plait._src.model.graph.function import apply
from plait._src.model.graph.operation import NoOp
from plait._src.model.graph.variable import Variable

_DEEPEST_NESTING = 24
"""Of subgraphs and functions."""
_STANDARD_DOMAINS = ("", "ai.onnx")
_RUNTIME_DOMAIN = "com.microsoft"
_MALFORMED = (
    *(ArithmeticError, AttributeError, LookupError, TypeError, ValueError),
    *(onnx.checker.ValidationError, onnx.defs.SchemaError, onnx.shape_inference.InferenceError),
)
"""What a converter may meet on a node that breaks its operator's specification."""


def standard_opset(imports: Iterable[OperatorSetIdProto], default: int = 1) -> int:
    opset = next((each.version for each in imports if each.domain in _STANDARD_DOMAINS), default)
    if opset < 1:
        raise damaged(f"there is no opset {opset}")
    if opset > (newest := onnx.defs.onnx_opset_version()):
        raise UnsupportedError(f"it has opset {opset}, and the onnx package knows up to {newest}", hint="Upgrade onnx.")
    return int(opset)


@dataclass(frozen=True)
class Scope:
    """`arguments` are the attributes of the function that is being expanded, if one is."""

    model: Model
    opset: int
    names: ChainMap[str, Item | None] = field(default_factory=ChainMap)
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    depth: int = 0
    is_in_function: bool = False

    def run(self, graph: GraphProto, inputs: Sequence[Item]) -> list[Item]:
        """The outputs of a graph, which sees this scope's names. `inputs` are for those without an initializer."""
        if graph.sparse_initializer:
            raise UnsupportedError(f"its initializer {graph.sparse_initializer[0].values.name!r} is sparse")
        self.model.count(graph, len(graph.input) + len(graph.output) + len(graph.initializer))
        names: dict[str, Item | None] = {tensor.name: self.model.stored(tensor) for tensor in graph.initializer}
        if len(wanted := [each.name for each in graph.input if each.name not in names]) != len(inputs):
            raise DataError(f"the graph {graph.name!r} takes {len(wanted)} inputs, and is given {len(inputs)}")
        inner = replace(self, names=self.names.new_child(names | dict(zip(wanted, inputs, strict=True))))
        return inner._run(graph.node, [each.name for each in graph.output])

    def _run(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[Item]:
        if self.depth >= _DEEPEST_NESTING:
            raise DataError(f"its graphs and functions are nested more than {_DEEPEST_NESTING} deep, the limit")
        for node in nodes:
            settings = sum(1 + len(each.ints) + len(each.floats) + len(each.s) for each in node.attribute)
            self.model.count(node, len([*_reads(node), *node.output]) + settings)
        scope = replace(self, depth=self.depth + 1)
        of_layers = read_by_layers(nodes)
        for node in _needed(with_real_weights(nodes, self._shape_of), outputs):
            called = repr(node.name) if node.name else f"that computes {next(iter(node.output))!r}"
            with blaming(f"the node {called} ({node.op_type})"):
                scope._convert(node)
                # All the calls of a function share its constants, so those are no weights.
                if node.op_type == "Constant" and not self.is_in_function:
                    scope._store(node, node.output[0] in of_layers)
        return [item for name in outputs if (item := self._find(name)) is not None]

    def _shape_of(self, name: str) -> Shape | None:
        item = self.names.get(name)
        return item.shape if isinstance(item, Tensor) else None

    def _store(self, node: NodeProto, is_read_by_layer: bool) -> None:
        if isinstance(x := self.names[node.output[0]], Tensor):
            self.names[node.output[0]] = self.model.stored_in(node, x, is_read_by_layer)

    def _find(self, name: str) -> Item | None:
        if name and name not in self.names:
            raise damaged(f"nothing computes {name!r} before it is read")
        return self.names[name] if name else None

    def _convert(self, node: NodeProto) -> None:
        attributes = {
            each.name: self.arguments[each.ref_attr_name] if each.ref_attr_name else each
            for each in node.attribute
            if not each.ref_attr_name or each.ref_attr_name in self.arguments
        }
        items, wanted = [self._find(name) for name in node.input], [bool(name) for name in node.output]
        call = OperatorCall(node.op_type, self.opset, items, attributes, wanted, self.model, self.run)
        if (function := self.model.functions.get((node.domain, node.op_type, node.overload))) is not None:
            results = self._expand(function, call)
        elif node.domain == _RUNTIME_DOMAIN and node.op_type in RUNTIME_CONVERTERS:
            results = _converted(call, RUNTIME_CONVERTERS[node.op_type])
        elif node.domain not in _STANDARD_DOMAINS:
            raise UnsupportedError(f"Plait cannot express this operator of the domain {node.domain!r}")
        elif node.op_type in CONVERTERS:
            _check_attribute_types(call)
            results = _converted(call, CONVERTERS[node.op_type])
        else:
            results = self._expand(definition(call, node), call)
        if any(wanted[len(results) :]):
            raise UnsupportedError(f"Plait cannot compute its output {len(results) + 1}")
        given = {x.source for x in call.items if isinstance(x, Tensor)}
        is_named = node.name and not node.name.startswith(UNNAMED)
        for name, result in zip(node.output, results, strict=False):
            self.names[name] = _named(result, node.name, given) if is_named else result

    def _expand(self, function: FunctionProto, call: OperatorCall) -> Sequence[Item]:
        self.model.count(function, len(function.input) + len(function.output) + len(function.attribute_proto))
        items = [*call.items, *[None] * len(function.input)]
        arguments = {each.name: each for each in function.attribute_proto} | dict(call.attributes)
        opset = standard_opset(function.opset_import, self.opset)
        given = ChainMap(dict(zip(function.input, items, strict=False)))
        inner = Scope(self.model, opset, given, arguments, self.depth, is_in_function=True)
        names = [name for name, is_wanted in zip(function.output, call.wanted, strict=False) if is_wanted]
        results = dict(zip(names, inner._run(function.node, names), strict=True))
        return [results.get(name, ()) for name in function.output]


def _check_attribute_types(call: OperatorCall) -> None:
    if onnx.defs.has(call.operator, call.opset):
        for name, declared in onnx.defs.get_schema(call.operator, call.opset).attributes.items():
            kind: Any = declared.type  # An enumeration that onnx's stubs do not describe.
            if name in call.attributes and call.attributes[name].type != int(kind):
                raise DataError(f"its attribute {name!r} must be of the type {kind.name}")


def _converted(call: OperatorCall, converter: Converter) -> Sequence[Item]:
    with np.errstate(all="ignore"):
        results = converter(call)
    if unknown := sorted(set(call.attributes) - call.asked - {"consumed_inputs"}):
        raise UnsupportedError(f"Plait does not support its attribute {unknown[0]!r}")
    return [results] if isinstance(results, Tensor) else results


def _reads(node: NodeProto) -> Iterator[str]:
    """With those of its subgraphs, whose depth the protobuf library has limited."""
    yield from node.input
    for attribute in node.attribute:
        yield from (each.name for each in attribute.g.output)
        for inner in attribute.g.node:
            yield from _reads(inner)


def _needed(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    """The nodes that the outputs depend on, each after those that it reads. CNTK's are not always in that order."""
    listed = list(nodes)
    producers = {name: position for position, node in enumerate(listed) for name in node.output if name}

    def sources(position: int) -> list[int]:
        return [producers[name] for name in _reads(listed[position]) if name in producers]

    return [listed[n] for n in postorder([producers[name] for name in outputs if name in producers], sources)]


def _named(item: Item, name: str, given: set[Variable | None]) -> Item:
    if isinstance(item, tuple) or item.source is None:
        return item
    if (owner := item.source.owner) is None or item.source in given or owner.name:
        return replace(item, source=apply(NoOp(), item.source, name=name).output)
    owner.name = name
    return item


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Say which part of the file an error is about."""
    try:
        yield
    except PlaitError as error:
        error.message = f"{place}: {error.message}" if place else error.message
        raise
    except _MALFORMED as error:
        raise DataError(f"{place or 'it'} breaks ONNX's specification", notes=[str(error)[:200]]) from error
