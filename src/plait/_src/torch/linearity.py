"""Whether a node of a graph is a linear function of some others. The answer errs towards no."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from torch import fx

from plait._src.torch.traces import operator_of

_OF_THE_FIRST = (
    *("getitem", "view", "_unsafe_view", "squeeze", "unsqueeze", "expand", "t", "transpose", "permute", "repeat"),
    *("flip", "roll", "slice", "select", "split_with_sizes", "cat", "diagonal", "index", "index_select", "gather"),
    *("_to_copy", "detach", "neg", "sum", "mean", "cumsum", "div"),
)
_TERMS = {
    **dict.fromkeys(_OF_THE_FIRST, (0,)),
    **dict.fromkeys(("add", "sub", "slice_scatter", "select_scatter"), (0, 1)),
    "where": (1, 2),
    "index_put": (0, 2),
    "copy": (1,),
}
"""The positions of the arguments in which an operator is jointly linear."""
_PRODUCTS = ("mul", "mm", "bmm")


def is_linear(root: fx.Node, variables: Collection[fx.Node]) -> bool:
    dependent, linear = set(variables), set(variables)
    for node in root.graph.nodes:
        if node in variables:
            continue
        if not dependent.isdisjoint(node.all_input_nodes):
            dependent.add(node)
        if _is_zero(node) or _keeps_linear(node, linear, dependent):
            linear.add(node)
    return root in linear


def _is_zero(node: fx.Node) -> bool:
    arguments: Any = node.args
    if operator_of(node) == "lift_fresh_copy":
        return not any(arguments[0].flatten().tolist())
    return operator_of(node) in ("full", "full_like", "fill", "scalar_tensor") and str(arguments[-1]) in ("0", "0.0")


def _keeps_linear(node: fx.Node, linear: Collection[fx.Node], dependent: Collection[fx.Node]) -> bool:
    name = operator_of(node)
    if name not in _TERMS and name not in _PRODUCTS:
        return False
    is_rounded = node.kwargs.get("rounding_mode") or (name == "_to_copy" and not node.meta["val"].is_floating_point())
    choices = [(0,), (1,)] if name in _PRODUCTS else [_TERMS[name]]
    return not is_rounded and any(_is_linear_in(node, positions, linear, dependent) for positions in choices)


def _is_linear_in(
    node: fx.Node, positions: Collection[int], linear: Collection[fx.Node], dependent: Collection[fx.Node]
) -> bool:
    terms: list[Any] = []
    others: list[Any] = []
    for position, argument in enumerate(node.args):
        fx.node.map_aggregate(argument, (terms if position in positions else others).append)
    are_linear = all(x in linear if isinstance(x, fx.Node) else str(x) in ("0", "0.0") for x in terms)
    return are_linear and not any(isinstance(x, fx.Node) and x in dependent for x in others)
