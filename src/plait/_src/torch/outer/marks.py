"""The calls that give the sketch of a loop its structure. Only tensors without data ever reach them."""

from __future__ import annotations

import torch
from torch import Tensor


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def stand_ins(tensors: list[Tensor]) -> list[Tensor]:
    """They ask for gradients, as a state may at a later step. Dynamo would otherwise drop a Function's backward."""
    return [x.new_empty(x.shape).requires_grad_(x.is_floating_point() or x.is_complex()) for x in tensors]


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def begin_step(arguments: list[Tensor]) -> list[Tensor]:
    """What follows is a step, of the tensors that this returns."""
    return stand_ins(arguments)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def end_step(outputs: list[Tensor], state: list[Tensor]) -> Tensor:
    return torch.empty(0)  # Dynamo takes only tensors from a call.


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def loop(
    frames: list[Tensor],
    initial: list[Tensor],
    reverse: bool,
    outputs: list[Tensor],
    state: list[Tensor],
    dtypes: list[torch.dtype],
) -> list[Tensor]:
    """Tensors like the outputs at all steps, and like the final state."""
    stacked = [x.expand(frames[0].size(0), *x.shape) for x in outputs]
    return [x.clone(memory_format=torch.contiguous_format) for x in (*stacked, *state)]
