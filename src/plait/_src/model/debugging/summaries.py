"""A model as a table: in text, and in a notebook."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable

from plait._src.base.errors import ArgumentError, entry_point
from plait._src.model.graph.describing import signature
from plait._src.model.graph.facts import kind_of, location_of, node_of
from plait._src.model.graph.function import Function
from plait._src.model.graph.node import leaves_under, nodes_under
from plait._src.model.graph.operation import Combine
from plait._src.model.graph.variable import Variable

_HEADINGS = ("Layer", "Name", "Output", "Parameters", "Line")
_COUNT_COLUMN = _HEADINGS.index("Parameters")


def _count(parameters: Iterable[Variable]) -> str:
    """A question mark while a shape is still to be inferred."""
    shapes = [parameter.shape for parameter in parameters]
    return "?" if any(size < 0 for shape in shapes for size in shape) else f"{sum(map(math.prod, shapes)):,}"


def _rows(model: Function) -> list[tuple[str, ...]]:
    """The inputs, then each layer or operation. A shared parameter counts where it is first used."""
    leaves = leaves_under(node_of(model))
    rows = [
        (kind_of(x).value, x.name, signature(x), "", str(location_of(x)))
        for x in leaves
        if x.is_input or x.is_placeholder
    ]
    uncounted = {x for x in leaves if x.is_parameter}
    for node in nodes_under(node_of(model)):
        if not isinstance(node.operation, Combine):
            own = uncounted.intersection(node.inputs)
            uncounted -= own
            outputs = ", ".join(map(signature, node.outputs))
            rows.append((node.operation.op_name, node.name, outputs, _count(own) if own else "", str(node.location)))
    return [*rows, ("Total", "", "", _count(x for x in leaves if x.is_parameter), "")]


def summary_text(model: Function) -> str:
    rows = [_HEADINGS, *([cell if cell.isprintable() else repr(cell) for cell in row] for row in _rows(model))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.rjust(widths[n]) if n == _COUNT_COLUMN else cell.ljust(widths[n]) for n, cell in enumerate(row)
        ).rstrip()
        for row in rows
    ]
    rule = "-" * max(map(len, lines))
    return "\n".join([lines[0], rule, *lines[1:-1], rule, lines[-1]])


def summary_html(model: Function) -> str:
    def line(tag: str, cells: Iterable[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return "\n".join(["<table>", line("th", _HEADINGS), *(line("td", row) for row in _rows(model)), "</table>"])


@entry_point
def summary(model: Function) -> None:
    """Print the layers of `model`, each with its output's shape, its number of parameters and its source line.

    In a shape, `#` is the batch axis and `*` the default sequence axis. A shared parameter counts where it is first
    used, and a count is `?` while a shape is still to be inferred.

    Example:
        >>> P.summary(P.layers.Dense(3, name="scores")(P.input_variable(4, name="x")))
        Layer  Name    Output   Parameters  Line
        ---...
        Input  x       [#](4,)              ...
        Dense  scores  [#](3,)          15  ...
        ---...
        Total                           15
    """
    if not isinstance(model, Function):
        raise ArgumentError(f"summary needs a model, and got {model!r}")
    print(summary_text(model))
