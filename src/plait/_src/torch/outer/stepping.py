"""Single steps of a cell, for a tracer to record. Dynamo must be able to trace all of this file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_leaves

from plait._src.base.errors import ArgumentError, PlaitError, ShapeError, UnsupportedError
from plait._src.torch.forms import Reading, are_alike, fits, map_tensors, readings, taken_apart
from plait._src.torch.tensors import calling_line


class Manner(NamedTuple):
    """Whether a cell returns `(output, state)` at its first step and later, and whether the first is unlike those."""

    is_pair_at_first: bool
    is_pair_later: bool
    has_opening: bool


def frames_of(input: Any) -> list[Tensor]:
    frames = tree_leaves(input, lambda x: isinstance(x, PackedSequence))
    if any(isinstance(x, PackedSequence) for x in frames):
        _refuse(UnsupportedError, "a loop over a PackedSequence cannot be traced or exported; pass the padded tensor")
    if not frames or not all(isinstance(x, Tensor) and x.ndim > 0 for x in frames):
        _refuse(ArgumentError, "the input must be made of tensors whose first axis is time")
    if any(x.size(0) == 0 or x.size(0) != frames[0].size(0) for x in frames):
        _refuse(ShapeError, "the parts of the input must have the same length, of at least one step")
    return frames


def manner_of(
    cell: Callable[..., Any], x: Any, state: Any, only_pairs: bool, succeeds: Callable[[Callable[[], Any]], bool]
) -> Manner:
    """Found by calling the cell, as `run_loop` finds it. `succeeds` tries a function out."""
    possible = readings(_returned(cell, x, state), only_pairs)
    for reading in possible:
        if are_alike(state, reading.state):
            return Manner(reading.is_pair, reading.is_pair, has_opening=False)
    if not possible:
        _refuse(ArgumentError, "the cell must return its new state, or a pair")
    possible = [reading for reading in possible if fits(state, reading.state)] or possible
    first = possible[0]
    if len(possible) > 1 and not succeeds(lambda: _following(cell, x, possible[0], only_pairs)):
        first = possible[1]
    return Manner(first.is_pair, _following(cell, x, first, only_pairs).is_pair, has_opening=True)


def _following(cell: Callable[..., Any], x: Any, first: Reading, only_pairs: bool) -> Reading:
    for reading in readings(_returned(cell, x, first.state), only_pairs):
        if are_alike((first.output, first.state), (reading.output, reading.state)):
            return reading
    _refuse(ShapeError, "the cell's results at its second step are not like those at its first")


def take_step(cell: Callable[..., Any], x: Any, state: Any, is_pair: bool) -> tuple[Any, Any]:
    """The output and the new state."""
    reading = readings(_returned(cell, x, state), only_pairs=is_pair)[0]
    return reading.output, reading.state


def _returned(cell: Callable[..., Any], x: Any, state: Any) -> Any:
    # Copies, because a cell may change its arguments in place.
    return cell(map_tensors(torch.clone, x), map_tensors(torch.clone, state))


def tensors_in(value: Any) -> list[Tensor]:
    return taken_apart(value, "the cell's result")[1]


def like(pattern: Any, tensors: Sequence[Tensor]) -> Any:
    """The pattern, with these in the places of its tensors."""
    return taken_apart(pattern, "the cell's result")[0].filled(tensors)


def _refuse(kind: type[PlaitError], message: str) -> NoReturn:
    """Dynamo cannot make an error. Where it may break its graph, `run_loop` finds the fault again."""
    if torch.compiler.is_dynamo_compiling():
        torch._dynamo.graph_break(msg=message)
    raise kind(message, at=calling_line())
