"""A copy of a model in which every value passes through the debugger."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait._src.model.debugging.console import Console
from plait._src.model.graph.facts import node_of
from plait._src.model.graph.function import Function
from plait._src.model.graph.inference import infer_graph
from plait._src.model.graph.node import Block, Node, nodes_under
from plait._src.model.graph.operation import Combine
from plait._src.model.graph.stored import Parameter
from plait._src.model.graph.user_function import UserFunction
from plait._src.model.graph.variable import Variable
from plait._src.model.ops import combine, output_variable


class _Tap(UserFunction):
    """Passes on its first input, and that input's gradient. Any other input gets a gradient of zero."""

    def __init__(self, inputs: list[Any], shown: Any, console: Console) -> None:
        super().__init__(inputs, name=f"D_{shown.uid}")
        self._shown, self._console = shown, console

    def infer_outputs(self) -> list[Variable]:
        x = self.inputs[0]
        return [output_variable(x.shape, x.dtype, x.dynamic_axes, name=x.name or x.uid)]

    def clone(self, cloned_inputs: list[Any]) -> _Tap:  # type: ignore[override]
        return _Tap(cloned_inputs, self._shown, self._console)

    def forward(self, arguments: Any, device: Any = None, outputs_to_retain: Any = None) -> Any:  # type: ignore[override]
        value = arguments if len(self.inputs) == 1 else arguments[0]
        self._console.visit("forward", self._shown, value)
        return None, value

    def backward(self, state: Any, root_gradients: Any, variables: Any = None) -> Any:  # type: ignore[override]
        self._console.visit("backward", self._shown, root_gradients)
        for x in variables or ():
            variables[x] = root_gradients if x is self.inputs[0] else np.zeros(x.shape, x.dtype)
        return root_gradients


def with_taps(model: Function, console: Console) -> Function:
    """Blocks stay closed. Constants and sparse values are left alone, since operations treat them specially."""
    copy = model.clone("share", {x: x for x in model.arguments})
    smallest: Parameter | None = min(copy.parameters, key=lambda x: np.prod(x.shape), default=None)
    taps: dict[Variable, Variable] = {}

    def tap(x: Variable) -> Variable:
        if x.is_constant or x.is_sparse:
            return x
        if x not in taps:
            # Training asks only for the gradients of parameters. Tied to one, an input's gradient is computed too.
            anchor = [smallest] if x.is_input and x.needs_gradient and smallest is not None else []
            taps[x] = _Tap([x, *anchor], x.owner or x, console).output
        return taps[x]

    rewired = [
        (node, [tap(x) if position in _tappable(node) else x for position, x in enumerate(node.inputs)])
        for node in nodes_under(node_of(copy))
        if not isinstance(node.operation, Combine)
    ]
    outputs = [tap(x) for x in copy.outputs]
    for node, inputs in rewired:
        node.connect(inputs)
    infer_graph(outputs)
    return combine(outputs, name=model.name)


def _tappable(node: Node) -> set[int]:
    operation, count = node.operation, len(node.inputs)
    first = count - len(operation.placeholders) if isinstance(operation, Block) else 0
    return set(range(first, count)) - set(operation.assigns)
