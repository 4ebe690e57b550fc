"""Searching a graph, and drawing it."""

from __future__ import annotations

from pathlib import Path

from plait._src.base.errors import entry_point
from plait._src.base.files import FilePath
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
    """The outputs of all operations of the function `node`, last first.

    `depth` is how many levels of blocks, such as layers, to look into; -1 means all.

    Example:
        >>> y = P.exp(P.tanh(P.input_variable(2), name="inner"), name="outer")
        >>> [x.name for x in P.logging.get_node_outputs(y)]
        ['outer', 'inner']
    """
    return [output for operation in _operations(node, depth) for output in operation.outputs]


@entry_point
def plot(root: Function, filename: FilePath | None = None) -> str:
    """A graph as text, with a line for each output of each operation, and if asked for as a drawing.

    Args:
        root: The function to show. Blocks, such as layers, stay closed.
        filename: Also draw the graph, to a file that ends in .svg, .pdf, .png or .dot. That needs the extra
            `plait[plots]`, and for pictures Graphviz's program `dot`.

    Example:
        >>> print(P.logging.plot(P.exp(P.input_variable(2))))
        Exp(Input...) -> Exp..._Output_0;
    """
    if filename:
        draw(node_of(root), Path(filename))
    return "\n".join(
        f"{operation.op_name}({', '.join(x.uid for x in shown_inputs(node_of(operation)))}) -> {output.uid};\n"
        for operation in reversed(_operations(root))
        for output in operation.outputs
    )
