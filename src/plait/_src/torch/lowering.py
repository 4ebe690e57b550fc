"""From a graph of operators to the IR.

Where it can, a tensor becomes the value that it would be for a batch of one, with that value's rows standing for the
sequences. This is right as long as no operator lets one sequence affect another, which is checked on the symbolic
shapes. Otherwise the whole batch is one row, and nothing needs checking.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from plait._src import tensor
from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.sizes import Extent, exact_quotient, volume
from plait._src.engine.ir.value import Value
from plait._src.torch.assertions import claim_of
from plait._src.torch.custom_gradients import with_backward, without_gradient
from plait._src.torch.operators import RULES, SIZED_BY_RESULT
from plait._src.torch.operators.complex_numbers import Pair
from plait._src.torch.operators.site import Context, Site
from plait._src.torch.refusals import batch_size_error, mixing_error
from plait._src.torch.traces import (
    BACKWARD,
    CUSTOM_GRADIENT,
    ORIGIN,
    ancestors,
    is_assertion,
    no_gradient,
    operator_of,
    symbolic_arguments,
)

_RESHAPING = ("view", "_unsafe_view")


def lower(
    graph: fx.Graph,
    arguments: Mapping[fx.Node, Any],
    roots: Sequence[fx.Node],
    context: Context,
    asserting: bool = False,
) -> list[Value]:
    """The values of the roots. If `asserting`, the graph's assertions are added to the context."""
    values: dict[fx.Node, Any] = dict(arguments)
    strides: dict[fx.Node, Extent] = {}
    claims = {node: claim_of(node) for node in graph.nodes if asserting and is_assertion(node)}
    needed = ancestors([roots, [claim.subject for claim in claims.values()]], values)
    for node in graph.nodes:
        if node in values or not (node in needed or node in claims):
            continue
        at, title = node.meta[ORIGIN]
        with context.build.at(at):
            if node in claims:
                subject, truth, message = claims[node]
                context.forbid(tensor.logical_not(values[subject]) if truth else values[subject], message, at)
            elif node.target is operator.getitem:
                values[node], strides[node] = values[node.args[0]][node.args[1]], strides[node.args[0]]
            else:
                site = Site(node, context, title)
                values[node], strides[node] = _lower_node(site, values, strides)
    for node in roots:
        if strides.get(node, 1) != 1:
            raise mixing_error(node.meta[ORIGIN].title, node.meta[ORIGIN].location)
    return [values[node] for node in roots]


def _lower_node(site: Site, values: Mapping[fx.Node, Any], strides: Mapping[fx.Node, Extent]) -> tuple[Any, Extent]:
    node, name, sizes = site.node, operator_of(site.node), site.context.sizes
    nodes: Any = node.args
    if node.target is no_gradient:
        return without_gradient(site, *fx.map_arg(nodes, values.__getitem__)), strides.get(nodes[0], 1)
    if node.target is CUSTOM_GRADIENT:
        if not node.meta[BACKWARD].is_formula and any(strides.get(x, 1) != 1 for x in node.all_input_nodes):
            raise site.mixing()
        value = with_backward(site, lower, *fx.map_arg(nodes, values.__getitem__))
        return value, strides.get(nodes[1][nodes[0]], 1)
    if (rule := RULES.get(name)) is None or _has_complex_numbers(site):
        inner = "" if name == site.title else f", which needs the operator {name}"
        kind = " on complex numbers" if _has_complex_numbers(site) else ""
        raise UnsupportedError(
            f"the cell uses {site.title}{inner}{kind}, and Plait cannot compile that", at=site.location
        )
    if name not in SIZED_BY_RESULT and any(map(sizes.has_batch, symbolic_arguments(node))):
        raise batch_size_error(site.location)
    if any(len(site.batch_axes(result)) > 1 for result in site.results):
        raise site.mixing()

    def argument(x: Any) -> Any:
        if isinstance(x, fx.Node) and values[x] is None:
            raise site.refusal("a result that PyTorch keeps for itself")
        return values[x] if isinstance(x, fx.Node) else sizes.number(x)

    args, kwargs = fx.node.map_aggregate((node.args, node.kwargs), argument)
    found = rule(site, *args, **kwargs)
    if isinstance(found, Value):
        return site.fitted(found, site.results[0]), _interleaving(site, name, strides)
    fitted = [value and site.fitted(value, result) for value, result in zip(found, site.results, strict=True)]
    return fitted, _interleaving(site, name, strides)


def _has_complex_numbers(site: Site) -> bool:
    has_pairs = any(isinstance(x, Pair) for x in tree_leaves(site.node.args, lambda x: isinstance(x, Pair)))
    return has_pairs or any(x is not None and x.is_complex() for x in site.results)


def _interleaving(site: Site, name: str, strides: Mapping[fx.Node, Extent]) -> Extent:
    """How many times the batch axis of the result runs through the sequences.

    It is 1, unless the batch was merged with an axis before it, or joined to itself. Operands must agree in this, or
    their elements would pair up across sequences.
    """
    batched = [x for x in site.node.all_input_nodes if site.batch_axes(x.meta["val"])]
    if not batched:
        return 1
    found, result, first = {strides.get(x, 1) for x in batched}, site.results[0], batched[0].meta["val"]
    if len(found) > 1 or not site.batch_axes(result):
        raise site.mixing()
    axis = site.batch_axes(result)[0]
    if name == "cat":
        return found.pop() * site.shape[axis] // site.shape_of(first)[axis]
    if name not in _RESHAPING:
        return found.pop()
    passes = exact_quotient(found.pop() * _leading(site, first), _leading(site, result) or 1)
    if passes is None or exact_quotient(site.shape[axis], passes or 1) is None:
        raise site.mixing()
    return passes


def _leading(site: Site, example: Tensor) -> Extent:
    return volume(site.shape_of(example)[: site.batch_axes(example)[0]])
