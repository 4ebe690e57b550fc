"""What `plait info` prints."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from plait.graph.describing import signature
from plait.graph.function import Function
from plait.graph.node import Node, nodes_under, producers
from plait.graph.operation import Combine
from plait.graph.variable import Variable
from plait.ir.traversal import components, is_cycle


def printable(text: str) -> str:
    """A name from a file may hold control characters, which must not reach the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _table(title: str, rows: Sequence[Sequence[str]], counts_last: bool = False) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [title]
    for row in cells:
        padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        padded[-1] = row[-1].rjust(widths[-1] * counts_last)
        lines.append("  ".join(["", *(cell for cell in padded if cell)]).rstrip())
    return "\n".join(lines if rows else [title, "  none"])


def _size(variables: Iterable[Variable]) -> int:
    return sum(math.prod(x.shape) for x in set(variables) if x.is_parameter)


def _port(variable: Variable) -> list[str]:
    kind = [str(variable._dtype or ""), "sparse" * variable.is_sparse, "placeholder" * variable.is_placeholder]
    return [variable.name or variable.uid, signature(variable), ", ".join(filter(None, kind))]


def _layer(node: Node, recurs: bool) -> list[str]:
    shapes, size = " ".join(map(signature, node.outputs)), _size(node.inputs)
    return [node.name or node.uid, node.operation.op_name, shapes, "in a loop" * recurs, f"{size:,}" if size else ""]


def summary(model: Function, everything: bool) -> str:
    """A layer is an operation or a block that has a name or reads a parameter."""
    root = model._node
    looped = {node for members in components([root], producers) if is_cycle(members, producers) for node in members}
    nodes = [node for node in nodes_under(root) if not isinstance(node.operation, Combine)]
    layers = [node for node in nodes if everything or node.name or _size(node.inputs)]
    parameters = [[x.name, x.uid, str(x.shape), f"{_size([x]):,}"] for x in model.parameters]
    memory = sum(x._array.nbytes for x in model.parameters)
    return "\n\n".join(
        [
            _table("Inputs", [_port(x) for x in model.arguments]),
            _table("Outputs", [_port(x) for x in model.outputs]),
            _table(
                f"Layers ({len(layers):,} of {len(nodes):,} operations)", [_layer(x, x in looped) for x in layers], True
            ),
            _table(f"Parameters ({_size(model.parameters):,} numbers, {memory:,} bytes)", parameters, True),
        ]
    )
