"""Whether a cell that is given None does what it would do with zeros, so that the native loop can take that step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait._src.base.errors import PlaitError
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.types import BATCH, INDEX, NONE, Type
from plait._src.engine.ir.value import Value
from plait._src.torch.capture.watching import Sighting
from plait._src.torch.lowering import lower
from plait._src.torch.operators.complex_numbers import parts_of
from plait._src.torch.operators.site import Context
from plait._src.torch.sizes import Sizes
from plait._src.torch.unrolling import type_of


def starts_from_zeros(first: Sighting, later: Sighting) -> bool:
    """Equal nodes are made only once, so two graphs that give the same nodes compute the same."""
    names: dict[int, int] = {}
    keys = [_keys(first, names), _keys(later, names)]
    question = later.capture, *keys
    if question not in first.capture.notes:
        build, inputs = Builder(), dict[object, Value]()
        try:
            results = [_results(x, own, build, inputs) for x, own in zip((first, later), keys, strict=True)]
        except PlaitError:
            return False
        first.capture.notes[question] = results[0] == results[1]
    return first.capture.notes[question]


def _keys(sighting: Sighting, names: dict[int, int]) -> tuple[object, ...]:
    """For each tensor, a name that is the same in both captures. The tensors of a state have None."""
    own, frames = sighting.capture.own, sighting.capture.frame_count
    keys: list[object] = [
        None if position in own else names.setdefault(id(x), len(names)) for position, x in enumerate(sighting.tensors)
    ]
    for number, position in enumerate(own[:frames]):
        keys[position] = f"frame {number}"
    return tuple(keys)


def _results(sighting: Sighting, keys: Sequence[object], build: Builder, inputs: dict[Any, Value]) -> list[int]:
    step, sizes = sighting.capture.step, Sizes(sighting.sizes)
    arguments = {}
    for position, given in enumerate(step.trace.inputs):
        key = keys[position] if position < len(keys) else (sighting.capture, position)
        for part, node in enumerate(parts_of(given)):
            type = type_of(node, NONE, sizes)
            if key is not None and (key, part) not in inputs:
                inputs[key, part] = build.input(type)
            zeros = build.fill(0, type.with_shape(())).broadcast_to(type.shape)  # As the rule for `full` makes them.
            arguments[node] = zeros if key is None else inputs[key, part]
    context = Context(build, BATCH, sizes, lambda: build.fill(0, Type(INDEX, NONE, ())), mixed_precision=True)
    roots = [node for output in step.trace.outputs for node in parts_of(output)]
    return [value.number for value in lower(step.trace.graph, arguments, roots, context)]
