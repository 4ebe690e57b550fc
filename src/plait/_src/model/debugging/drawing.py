"""Drawing a graph with Graphviz."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from plait._src.base.errors import ArgumentError, UnsupportedError
from plait._src.base.messages import how_to_install
from plait._src.base.outputs import replacing
from plait._src.base.text import encoded
from plait._src.model.graph.describing import signature
from plait._src.model.graph.facts import kind_of, node_of
from plait._src.model.graph.node import Block, Node, nodes_under
from plait._src.model.graph.variable import Variable

_FORMATS = (".dot", ".pdf", ".png", ".svg")


def shown_inputs(node: Node) -> list[Variable]:
    """A block's constants are details of how it works."""
    held = len(node.inputs) - len(node.operation.placeholders) if isinstance(node.operation, Block) else 0
    return [x for position, x in enumerate(node.inputs) if not (position < held and x.is_constant)]


def draw(root: Node, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix not in _FORMATS:
        raise ArgumentError(f"plot cannot write {path.name!r}", hint=f"End the name in {', '.join(_FORMATS)}.")
    try:
        import graphviz
    except ImportError:
        raise UnsupportedError("drawing needs the graphviz package", hint=how_to_install("plots")) from None
    drawing = _drawing(root, graphviz)
    try:
        contents = encoded(drawing.source) if suffix == ".dot" else drawing.pipe(suffix[1:])
    except graphviz.ExecutableNotFound:
        raise UnsupportedError(
            f"writing {suffix} needs the program dot", hint="Install Graphviz, or write a .dot file."
        ) from None
    with replacing(path) as file:
        file.write(contents)


def _drawing(root: Node, graphviz: Any) -> Any:
    drawing = graphviz.Digraph("network", node_attr={"fontname": "sans-serif"}, edge_attr={"fontsize": "10"})
    # Names and uids come from users and files, so they appear only in labels, and there as text.
    identifiers: dict[Node | Variable, str] = {}

    def text(*lines: str) -> Any:
        escaped = (graphviz.escape(line.replace("&", "&amp;")) for line in lines if line)
        return graphviz.nohtml(r"\n".join(escaped))

    def vertex(item: Node | Variable) -> str:
        if item not in identifiers:
            identifiers[item] = f"n{len(identifiers)}"
            if isinstance(item, Node):
                drawing.node(identifiers[item], text(item.operation.op_name, item.name), shape="box", style="rounded")
            else:
                colour = "palegreen" if item.is_parameter else "white" if item.is_constant else "lightyellow"
                drawing.node(identifiers[item], text(kind_of(item).value, item.name), style="filled", fillcolor=colour)
        return identifiers[item]

    for node in nodes_under(root):
        for x in shown_inputs(node):
            drawing.edge(vertex(node_of(x) or x), vertex(node), text(signature(x)))
    for position, output in enumerate(root.outputs):
        drawing.node(f"output{position}", text("Output", output.name), style="filled", fillcolor="lightblue")
        drawing.edge(vertex(root), f"output{position}", text(signature(output)))
    return drawing
