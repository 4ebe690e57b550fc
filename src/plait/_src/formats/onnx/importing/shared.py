"""What all the graphs of a file share: its weights, its batch axis, and the limit on repeating its nodes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from onnx import FunctionProto, GraphProto, NodeProto, TensorProto

from plait._src.base.errors import DataError
from plait._src.formats.onnx.importing.messages import ArrayReader
from plait._src.formats.onnx.importing.steps import BatchAxis
from plait._src.formats.onnx.importing.tensors import Tensor, elements
from plait._src.formats.onnx.importing.weights import is_made_up, is_tunable, is_weight
from plait._src.model.graph.stored import Constant, Parameter

_MOST_REPEATED_NODES = 20_000
"""Those that a function or an unrolled loop adds each time it is used again."""
_LISTED_IN_A_NODE = 32


@dataclass
class Model:
    arrays: ArrayReader
    functions: Mapping[tuple[str, str, str], FunctionProto]
    batch: BatchAxis
    has_initializers: bool
    repeats_left: int = _MOST_REPEATED_NODES
    names: dict[Tensor, str] = field(default_factory=dict)
    """Of the stored integers, which may turn out to be quantised weights."""
    dequantized: dict[Tensor, dict[object, Tensor | None]] = field(default_factory=dict)
    """For stored integers, the parameter that each of their scales makes of them, if any."""
    differentiable: dict[Tensor, Tensor] = field(default_factory=dict)
    """For integers that come from rounding, the same numbers as real ones with a derivative."""
    conditions: list[Tensor] = field(default_factory=list)
    """What the data must satisfy for the branch that is being built to count."""
    _seen: dict[int, object] = field(default_factory=dict)
    _stored: dict[int, Tensor] = field(default_factory=dict)

    def spend(self, nodes: int) -> None:
        self.repeats_left -= nodes
        if self.repeats_left < 0:
            raise DataError(f"its loops and functions repeat more than {_MOST_REPEATED_NODES} nodes, the limit")

    def count(self, part: NodeProto | GraphProto | FunctionProto, listed: int) -> None:
        """A part of the file is free the first time. `listed` is the number of names and settings in it."""
        if id(part) in self._seen:
            self.spend(1 + listed // _LISTED_IN_A_NODE)
        self._seen[id(part)] = part

    def stored(self, tensor: TensorProto) -> Tensor:
        """An initializer."""
        if id(tensor) not in self._stored:
            x = self.arrays.read(tensor)
            if not x.is_real:
                self.names[x] = tensor.name
            elif 0 not in x.shape:
                is_stated = tensor.doc_string in ("parameter", "constant")
                is_learned = tensor.doc_string == "parameter" if is_stated else is_weight(tensor.name, elements(x))
                x = _as_leaf(x, tensor.name, is_learned)
            self._stored[id(tensor)] = x
        return self._stored[id(tensor)]

    def stored_in(self, node: NodeProto, x: Tensor, is_read_by_layer: bool) -> Tensor:
        """The value of a `Constant` node. It is judged like an initializer, unless the exporter made up its name."""
        if id(node) not in self._stored:
            name = node.output[0]
            if is_made_up(name):
                is_learned = is_read_by_layer and not self.has_initializers and x.is_real and is_tunable(elements(x))
            elif x.is_real:
                is_learned = is_weight(name, elements(x))
            else:
                is_learned = False
                self.names[x] = name
            self._stored[id(node)] = _as_leaf(x, name, is_learned) if is_learned else x
        return self._stored[id(node)]


def _as_leaf(x: Tensor, name: str, is_learned: bool) -> Tensor:
    if is_learned:
        return replace(x, source=Parameter(init=elements(x), dtype=x.dtype, name=name))
    return replace(x, source=Constant(elements(x), dtype=x.dtype, name=name))
