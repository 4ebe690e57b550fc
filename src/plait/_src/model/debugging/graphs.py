"""Searching a graph, and drawing it."""

from __future__ import annotations

import os
from pathlib import Path

from plait._src.base.errors import entry_point
from plait._src.model.debugging.drawing import draw, shown_inputs
from plait._src.model.graph.facts import node_of
from plait._src.model.graph.function import Function
from plait._src.model.graph.search import depth_first_search, find_all_with_name, find_by_name, find_by_uid
from plait._src.model.graph.variable import Variable

__all__ = ["depth_first_search", "find_all_with_name", "find_by_name", "find_by_uid", "get_node_outputs", "plot"]


def _operations(root: Function, depth: int = 0) -> list[Function]:
    return depth_first_search(root, lambda item: isinstance(item, Function), depth)


@entry_point
def get_node_outputs(node: Function, depth: int = 0) -> list[Variable]:
    """The outputs of all operations, last first. Blocks are opened to `depth` levels (-1: all)."""
    return [output for operation in _operations(node, depth) for output in operation.outputs]


@entry_point
def plot(root: Function, filename: str | os.PathLike[str] | None = None) -> str:
    """The graph as text, one line for each output. With a `filename`, also draw it as .svg, .pdf, .png or .dot.

    Drawing needs the extra `plait[plots]`, and for pictures Graphviz's program `dot`.
    """
    if filename:
        draw(node_of(root), Path(filename))
    return "\n".join(
        f"{operation.op_name}({', '.join(x.uid for x in shown_inputs(node_of(operation)))}) -> {output.uid};\n"
        for operation in reversed(_operations(root))
        for output in operation.outputs
    )
