"""Copying a graph and changing what its operations read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from plait._src.base.errors import GraphError, UnsupportedError
from plait._src.engine.ir.traversal import components, is_cycle, postorder
from plait._src.model.graph.cloning import CloneMethod, clone_graph
from plait._src.model.graph.facts import node_of, operands_of
from plait._src.model.graph.inference import infer_graph
from plait._src.model.graph.node import Block, Node, is_delay, sources
from plait._src.model.graph.operation import Combine
from plait._src.model.graph.variable import Variable


def copy_graph(
    roots: Sequence[Variable], method: CloneMethod, substitutions: Mapping[Variable, Variable] | None = None
) -> Mapping[Variable, Variable]:
    """What each variable became. Inputs stay the same ones, unless they are substituted."""
    inputs = {x: x for x in postorder(roots, operands_of) if x.is_input}
    return clone_graph(Node(Combine(), roots), method, inputs | dict(substitutions or {}))[1]


def relink(readers: Iterable[Variable], replacements: Mapping[Variable, Variable], roots: Sequence[Variable]) -> None:
    """Make the operations of `readers` read the replacements, which may close cycles, and check all under `roots`."""
    for node in dict.fromkeys(node_of(x) for x in readers):
        if node is not None and any(x in replacements for x in node.inputs):
            held = node.inputs[: len(node.inputs) - len(node.bindings)] if isinstance(node.operation, Block) else []
            if inner := [x for x in held if x in replacements]:
                raise UnsupportedError(f"replacing {inner[0].name!r}, which is inside a layer, is not supported")
            node.connect([replacements.get(x, x) for x in node.inputs])

    def same_step(x: Variable) -> Sequence[Variable]:
        return sources(x)[is_delay(x) :]

    for members in components(postorder(roots, sources), same_step):
        if is_cycle(members, same_step):
            name = next((x.name for x in members if x.name), "a node")
            raise GraphError(
                f"after the edit, {name!r} depends on itself at the same step",
                hint="A recurrence must go through PastValue or FutureValue.",
            )
    infer_graph(roots)
