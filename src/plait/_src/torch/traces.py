"""Graphs of PyTorch's operators. A node's `meta["val"]` is a tensor without data, whose sizes may be symbolic."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from plait._src.base.location import Location
from plait._src.engine.ir.traversal import postorder

ORIGIN = "plait origin"
BACKWARD = "plait backward"
"""Keys of a node's `meta`."""


ASSERTIONS = ("_assert_async", "_linalg_check_errors")
"""The operators that check data, and have no result."""


class Origin(NamedTuple):
    """The user's line, and the name of the function that it called."""

    location: Location
    title: str


class Trace(NamedTuple):
    graph: fx.Graph
    inputs: list[Any]
    outputs: list[Any]


class Backward(NamedTuple):
    """A node of autograd's graph, recorded at work.

    The trace takes a cotangent for each result, the results, and the saved tensors. For each result in turn, it gives
    the gradient of each source, or None. A `formula` is PyTorch's own, and the others are users' `backward` methods.
    """

    trace: Trace
    result_count: int
    is_formula: bool

    def gradients(self, result: int) -> list[fx.Node | None]:
        count = len(self.trace.outputs) // self.result_count
        return self.trace.outputs[result * count : (result + 1) * count]


_LIBRARY = torch.library.Library("plait", "FRAGMENT")  # type: ignore[no-untyped-call]
_LIBRARY.define("custom_gradient(int index, Tensor[] results, Tensor[] sources, Tensor[] saved) -> Tensor")  # type: ignore[no-untyped-call]
CUSTOM_GRADIENT = torch.ops.plait.custom_gradient.default
"""One of the results, as a function of the sources whose gradients the node's `Backward` gives."""


@torch.library.register_fake(CUSTOM_GRADIENT, lib=_LIBRARY)  # type: ignore[untyped-decorator]
def _chosen_result(index: int, results: list[Tensor], sources: list[Tensor], saved: list[Tensor]) -> Tensor:
    return torch.empty_like(results[index])


_LIBRARY.define("straight_through(Tensor new, Tensor old) -> Tensor")  # type: ignore[no-untyped-call]
STRAIGHT_THROUGH = torch.ops.plait.straight_through.default
"""The new value, with the gradient of the old. That is what a write under `no_grad` leaves."""


@torch.library.register_fake(STRAIGHT_THROUGH, lib=_LIBRARY)  # type: ignore[untyped-decorator]
def _like_the_new(new: Tensor, old: Tensor) -> Tensor:
    return torch.empty_like(new)


def no_gradient(result: Tensor, sources: list[Tensor]) -> Tensor:
    """Marks a result whose gradient PyTorch has no formula for, or none that can be recorded."""
    return result


def name_of(operator: Any) -> str:
    """Only PyTorch's own operators go without their namespace."""
    if not isinstance(operator, torch._ops.OpOverload):
        return operator.__name__
    name = operator.overloadpacket.__name__
    return name if operator.namespace == "aten" else f"{operator.namespace}::{name}"


def operator_of(node: fx.Node) -> str:
    return name_of(node.target) if node.op == "call_function" else ""


def ancestors(roots: Any, ends: Container[fx.Node] = ()) -> set[fx.Node]:
    """The nodes in nested lists, and all those that they read, as far as the `ends`."""
    found: list[fx.Node] = []
    fx.map_arg(roots, lambda node: found.append(node))
    return set(postorder(found, lambda node: [] if node in ends else node.all_input_nodes))


def is_assertion(node: fx.Node) -> bool:
    return operator_of(node) in ASSERTIONS


def is_symbolic(x: object) -> bool:
    return isinstance(x, torch.SymInt | torch.SymFloat | torch.SymBool) and bool(x.node.expr.free_symbols)


def symbolic_arguments(node: fx.Node) -> list[Any]:
    found: list[Any] = []
    fx.node.map_aggregate((node.args, node.kwargs), found.append)
    return list(filter(is_symbolic, found))
