"""From a captured step to the IR.

A tensor becomes the value that it would be for a batch of one, with that value's rows standing for the sequences. This
is right as long as no operator lets one sequence affect another, which is checked on the symbolic shapes.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, fx

from plait._src import tensor
from plait._src.base.errors import UnsupportedError
from plait._src.base.location import Location
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.value import Value
from plait._src.torch.assertions import Assertion, claim_of
from plait._src.torch.capture import Step
from plait._src.torch.operators import RULES, SIZED_BY_RESULT
from plait._src.torch.operators.site import Context, Site, batch_axes, operator_of, shape_of
from plait._src.torch.supervision import ORIGIN, batch_size_error

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_RESHAPING = ("view", "_unsafe_view")


def lower_step(
    step: Step, arguments: Mapping[fx.Node, Value], context: Context, caller: Location
) -> tuple[list[Value], list[Assertion]]:
    """The new state and what the cell asserts, from values for the placeholders that the graph uses."""
    values: dict[fx.Node, Any] = dict(arguments)
    strides: dict[fx.Node, int] = {}
    claims = {node: claim for node in step.graph.nodes if (claim := claim_of(node))}
    needed = set(postorder([*step.results, *(x.subject for x in claims.values())], lambda node: node.all_input_nodes))
    for node in step.graph.nodes:
        if not (name := operator_of(node)) or not (node in needed or node in claims or name == "_assert_scalar"):
            continue
        file, line, called = node.meta.get("custom", {}).get(ORIGIN, (caller.file, caller.line, ""))
        at, example = Location(file, line), node.meta.get("val")
        if node in claims:
            subject, truth, message = claims[node]
            context.forbid(tensor.logical_not(values[subject]) if truth else values[subject], message, at)
        elif node.target is operator.getitem:
            values[node], strides[node] = values[node.args[0]][node.args[1]], strides[node.args[0]]
        elif isinstance(example, (*_SYMBOLS, int)) and name != "_local_scalar_dense":
            values[node] = example
        elif name == "_assert_scalar":
            raise batch_size_error(at)
        else:
            site = Site(node, context, called or name)
            with context.build.at(at):
                values[node] = _lower_node(site, name, values)
                strides[node] = _interleaving(site, name, strides)
    return [values[node].broadcast_rows(context.space) for node in step.results], context.assertions


def _lower_node(site: Site, name: str, values: Mapping[fx.Node, Any]) -> Any:
    node = site.node
    if (rule := RULES.get(name)) is None:
        inner = "" if name == site.title else f", which needs the operator {name}"
        raise UnsupportedError(f"the cell uses {site.title}{inner}, and Plait cannot compile that", at=site.location)
    if name not in SIZED_BY_RESULT and any(isinstance(x.meta["val"], _SYMBOLS) for x in node.all_input_nodes):
        raise batch_size_error(site.location)
    if any(len(batch_axes(result)) > 1 for result in site.results):
        raise site.mixing()
    found = rule(site, *fx.map_arg(node.args, values.__getitem__), **fx.map_arg(node.kwargs, values.__getitem__))
    if isinstance(found, Value):
        return site.fitted(found, site.results[0])
    return [value and site.fitted(value, result) for value, result in zip(found, site.results, strict=True)]


def _interleaving(site: Site, name: str, strides: Mapping[fx.Node, int]) -> int:
    """How many times the batch axis of the result runs through the sequences.

    It is 1, unless the batch was merged with an axis before it, or joined to itself. Operands must agree in this, or
    their elements would pair up across sequences.
    """
    batched = [x for x in site.node.all_input_nodes if batch_axes(x.meta["val"])]
    if not batched:
        return 1
    found, result = {strides.get(x, 1) for x in batched}, site.results[0]
    if len(found) > 1 or not batch_axes(result):
        raise site.mixing()
    if name == "cat":
        axis = batch_axes(result)[0]
        return found.pop() * shape_of(result)[axis] // shape_of(batched[0].meta["val"])[axis]
    if name not in _RESHAPING:
        return found.pop()
    passes, rest = divmod(found.pop() * _leading(batched[0].meta["val"]), _leading(result) or 1)
    if rest or shape_of(result)[batch_axes(result)[0]] % (passes or 1):
        raise site.mixing()
    return passes


def _leading(example: Tensor) -> int:
    return math.prod(shape_of(example)[: batch_axes(example)[0]])
