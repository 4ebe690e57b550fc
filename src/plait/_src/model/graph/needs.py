"""Telling which outputs need the data that a call lacks, and how to ask for the others alone."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from plait._src.base.errors import PlaitError
from plait._src.engine.ir.traversal import postorder
from plait._src.model.graph.describing import origin
from plait._src.model.graph.node import Node, sources
from plait._src.model.graph.variable import Variable

_MOST_LISTED = 3


def explain_missing(error: PlaitError, root: Node, wanted: Sequence[Variable], missing: Variable) -> None:
    """For a call that named the inputs it has data for."""
    _explain(error, root, wanted, lambda inputs: missing in inputs, "needs it")


def explain_too_few(error: PlaitError, root: Node, wanted: Sequence[Variable], given: int) -> None:
    """For a call that gave data by position."""
    _explain(error, root, wanted, lambda inputs: len(inputs) > given, "needs more inputs")


def _explain(
    error: PlaitError,
    root: Node,
    wanted: Sequence[Variable],
    is_lacking: Callable[[Collection[Variable]], bool],
    complaint: str,
) -> None:
    lacking = [x for x in wanted if is_lacking({y for y in postorder([x], sources) if y.is_input})]
    others = [x for x in wanted if x not in lacking]
    error.notes += [f"{_label(root, x)}, {origin(x)}, {complaint}" for x in lacking[:_MOST_LISTED]]
    if len(lacking) > _MOST_LISTED:
        error.notes.append(f"and so do {len(lacking) - _MOST_LISTED} more")
    if lacking:
        error.notes += [f"{_label(root, x)}, {origin(x)}, does not" for x in others[:_MOST_LISTED]]
    if error.hint or not lacking:
        return
    if others and others[0] in root.outputs:
        choice = f"[f.outputs[{root.outputs.index(others[0])}]]"
        error.hint = f"To select an output of the function f, use combine({choice}), or eval with outputs={choice}."
    else:
        error.hint = "Give data for every input, or name in `outputs` only values that do not need this data."


def _label(root: Node, output: Variable) -> str:
    is_numbered = len(root.outputs) > 1 and output in root.outputs
    return f"outputs[{root.outputs.index(output)}]" if is_numbered else "the output"
