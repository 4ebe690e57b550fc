"""The part of a step that reads only weights. PyTorch runs it once, before the loop, with its own derivatives."""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from plait._src.torch.tensors import HALF_TYPES, widened
from plait._src.torch.traces import (
    CUSTOM_GRADIENT,
    STRAIGHT_THROUGH,
    Trace,
    ancestors,
    is_assertion,
    operator_of,
    symbolic_arguments,
)

aten = torch.ops.aten

_FREE = {
    *("clone", "_unsafe_view", "unsafe_split", "_to_copy", "arange", "scalar_tensor", "eye"),
    *("empty", "zeros", "ones", "full", "empty_like", "zeros_like", "ones_like", "full_like"),
    *("new_empty", "new_zeros", "new_ones", "new_full"),
}
"""With views, what costs the loop nothing. As an input it would be a copy, or a constant that cannot be folded."""


class Prologue:
    """`weights` are the inputs of the trace that are the same at every step. `roots` are what the loop computes."""

    def __init__(self, trace: Trace, weights: Collection[fx.Node], roots: Sequence[Any]) -> None:
        needed, fixed = ancestors(roots), set(weights)
        for node in trace.graph.nodes:
            if node.op == "call_function" and _may_move(node) and fixed.issuperset(node.all_input_nodes):
                fixed.add(node)
        in_loop = (needed - fixed) | {node for node in roots if isinstance(node, fx.Node)}
        self.results: list[fx.Node] = []
        for node in reversed(trace.graph.nodes):
            if node not in in_loop or node.op == "placeholder":
                continue
            if node in fixed and not _is_free(node):
                self.results.append(node)
            else:
                in_loop.update(node.all_input_nodes)
        own = ancestors(self.results)
        self._inputs = [(position, node) for position, node in enumerate(trace.inputs) if node in own]
        self._calls = [node for node in trace.graph.nodes if node in own and node.op == "call_function"]

    def __call__(self, inputs: Sequence[Tensor], device: torch.device) -> list[Tensor]:
        if not self._calls:
            return []
        values: dict[fx.Node, Any] = {}

        def argument(x: Any) -> Any:
            if isinstance(x, fx.Node):
                return values[x]
            if isinstance(x, torch.dtype) and x in HALF_TYPES:
                return torch.float32
            return device if isinstance(x, torch.device) else x

        for position, node in self._inputs:
            values[node] = widened(inputs[position])
        with torch.autocast(device.type, enabled=False):
            for node in self._calls:
                # The recorded tensors were contiguous, and these need not be.
                function: Any = (
                    aten.reshape if node.target in (aten.view.default, aten._unsafe_view.default) else node.target
                )
                args, kwargs = fx.node.map_aggregate((node.args, node.kwargs), argument)
                values[node] = function(*args, **kwargs)
        return [values[node] for node in self.results]


def _may_move(node: fx.Node) -> bool:
    if node.target in (CUSTOM_GRADIENT, STRAIGHT_THROUGH) or is_assertion(node) or symbolic_arguments(node):
        return False
    return torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ())


def _is_free(node: fx.Node) -> bool:
    arguments: Any = node.args
    if node.target is operator.getitem:
        return _is_free(arguments[0])
    if operator_of(node) == "lift_fresh_copy":
        return arguments[0].numel() == 1
    return operator_of(node) in _FREE or getattr(node.target, "is_view", False)
