"""The loop under `torch.compile`.

Dynamo traces a sketch of the loop as a subgraph. So it guards all that the cell reads, and makes each tensor that the
cell reads an operand. The sketch never runs: the cell's steps are cut out of it, and become the native loop.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor, fx
from torch._higher_order_ops.wrap import dynamo_bypassing_wrapper

from plait._src.torch.forms import map_tensors
from plait._src.torch.looping import mixed_precision, run_loop
from plait._src.torch.outer import dynamo, marks
from plait._src.torch.outer.custom_operator import call_loop
from plait._src.torch.outer.stepping import frames_of, like, manner_of, take_step, tensors_in


def run_compiled(cell: Callable[..., Any], input: Any, state: Any, reverse: bool, only_pairs: bool) -> tuple[Any, Any]:
    return dynamo_bypassing_wrapper(_in_place_of, _sketch, cell, input, state, reverse, only_pairs)


def _in_place_of(sketch: Callable[..., Any]) -> Callable[..., Any]:
    """What is called instead of the sketch. If that is no graph, Dynamo has given up on it, and broken its own."""
    if isinstance(sketch, fx.GraphModule):
        return functools.partial(call_loop, sketch)
    return run_loop


def _sketch(cell: Callable[..., Any], input: Any, state: Any, reverse: bool, only_pairs: bool) -> tuple[Any, Any]:
    dynamo.refuse_transforms()
    frames, initial = frames_of(input), tensors_in(state)
    x, state = like((input, state), marks.stand_ins([x[0] for x in frames] + initial))
    with mixed_precision(frames + initial):
        # With the true sizes, the cell shows the shapes of its results, and any choice made by them is guarded.
        draws = dynamo.count_python_draws()
        manner = manner_of(cell, x, state, only_pairs, dynamo.succeeds)
        later_state = take_step(cell, x, state, manner.is_pair_at_first)[1] if manner.has_opening else state
        results = take_step(cell, x, later_state, manner.is_pair_later)
        dynamo.refuse_effects(draws)

        if manner.has_opening:
            _mark_step(cell, x, state, manner.is_pair_at_first)
        _mark_step(cell, x, later_state, manner.is_pair_later)
    outputs, final = tensors_in(results[0]), tensors_in(results[1])
    return like(results, marks.loop(frames, initial, reverse, outputs, final, [x.dtype for x in outputs + final]))


def _mark_step(cell: Callable[..., Any], x: Any, state: Any, is_pair: bool) -> None:
    """The step must not spell out the batch size, or the native loop could not take each sequence by itself."""
    frames = tensors_in(x)
    if all(_has_rows(part, frames[0]) for part in frames) and frames[0].size(0) > 1:
        batch = dynamo.symbol_for_rows(frames[0])
        x, state = map_tensors(
            lambda part: part.new_empty(batch, *part.shape[1:]) if _has_rows(part, frames[0]) else part, (x, state)
        )
    x, state = like((x, state), marks.begin_step(tensors_in((x, state))))
    output, state = take_step(cell, x, state, is_pair)
    marks.end_step(tensors_in(output), tensors_in(state))


def _has_rows(x: Tensor, frame: Tensor) -> bool:
    return x.ndim > 0 and frame.ndim > 0 and x.size(0) == frame.size(0)
