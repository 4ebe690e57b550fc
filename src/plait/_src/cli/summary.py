"""What `plait info` prints."""

from __future__ import annotations

from collections.abc import Sequence

from plait._src.model.debugging.summaries import summary_text
from plait._src.model.graph.describing import signature
from plait._src.model.graph.facts import known_dtype
from plait._src.model.graph.function import Function
from plait._src.model.graph.variable import Variable


def printable(text: str) -> str:
    """A name from a file may hold control characters, which must not reach the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _listing(title: str, variables: Sequence[Variable]) -> str:
    rows = [
        [printable(cell) for cell in (x.name, x.uid, signature(x), f"{'sparse ' * x.is_sparse}{known_dtype(x) or ''}")]
        for x in variables
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["".join(f"  {cell:{width}}" for cell, width in zip(row, widths, strict=True) if width) for row in rows]
    return "\n".join([title, *(map(str.rstrip, lines or ["  none"]))])


def summary(model: Function) -> str:
    parts = {"Inputs": model.arguments, "Outputs": model.outputs, "Parameters": model.parameters}
    return "\n\n".join([*(_listing(title, variables) for title, variables in parts.items()), summary_text(model)])
