"""The loop under `torch.export`, and so under `torch.onnx.export`: PyTorch's own `scan` operator."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops import scan

from plait._src.torch.forms import map_tensors
from plait._src.torch.outer import dynamo
from plait._src.torch.outer.stepping import frames_of, like, manner_of, take_step, tensors_in

_LOSES_GRADIENTS = torch.__version__ < "2.13"
"""Whether the operator passes no gradient from step to step through a state whose first value needs none."""


def run_exported(cell: Callable[..., Any], input: Any, state: Any, reverse: bool, only_pairs: bool) -> tuple[Any, Any]:
    device = frames_of(input)[0].device
    if reverse:
        input = map_tensors(lambda x: x.flip(0), input)
    first_frame = map_tensors(lambda x: x[0], input)
    succeeds = dynamo.succeeds if torch.compiler.is_dynamo_compiling() else _succeeds
    manner = manner_of(cell, first_frame, state, only_pairs, succeeds)
    first = take_step(cell, first_frame, state, manner.is_pair_at_first)
    opening = [_encoded(x) for x in tensors_in(first)]
    dtypes = [x.dtype for x in tensors_in(first)]
    output_count, is_for_onnx = len(tensors_in(first[0])), _is_for_onnx()

    def step(carry: tuple[Tensor, list[Tensor]], frame: tuple[Tensor, list[Tensor]]) -> Any:
        (filler, encoded), (time, x) = carry, frame
        old = [_decoded(*pair) for pair in zip(encoded, dtypes[output_count:], strict=True)]
        draws = dynamo.count_python_draws()
        returned = take_step(cell, like(input, x), like(first[1], old), manner.is_pair_later)
        dynamo.refuse_effects(draws)
        results = [_encoded(x) for x in tensors_in(returned)]
        if manner.has_opening:  # A loop over only the later steps might have none, which is not allowed.
            results = [torch.where(time == 0, *pair) for pair in zip(opening, results, strict=True)]
        results = [_own_copy(x.detach() if is_for_onnx else x) for x in results]
        return (filler.clone(), results[output_count:]), results[:output_count]

    filler = torch.zeros((), device=device)  # The operator needs a state, and the cell may have none.
    initial = [_own_copy(_encoded(x)) for x in tensors_in(first[1] if manner.has_opening else state)]
    if _LOSES_GRADIENTS and not is_for_onnx:
        second = take_step(cell, first_frame, first[1], manner.is_pair_later)
        initial = [_tied_to(tensors_in(second), x) for x in initial]
    times = torch.arange(tensors_in(input)[0].size(0), device=device)
    # PyTorch would build the operator's gradient at once, and cannot for every cell. ONNX has no use for it.
    with torch.no_grad() if is_for_onnx else contextlib.nullcontext():
        (_, final), outputs = scan(step, (filler, initial), (times, tensors_in(input)))
    results = [*(x.flip(0) if reverse else x for x in outputs), *final]
    return like(first, [_decoded(*pair) for pair in zip(results, dtypes, strict=True)])


def _encoded(x: Tensor) -> Tensor:
    """The operator fails on integers and bools where a weight needs a gradient. Two float64 hold each exactly."""
    if x.is_floating_point() or x.is_complex():
        return x
    low = x.long() % 2**32
    return torch.stack([x.long() - low, low], -1).double()


def _decoded(x: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype.is_floating_point or dtype.is_complex:
        return x
    return (x[..., 0].long() + x[..., 1].long()).to(dtype)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_for_onnx() -> bool:
    """Asked directly, Dynamo always says no."""
    return torch.onnx.is_in_onnx_export()


def _tied_to(results: list[Tensor], x: Tensor) -> Tensor:
    """The same numbers, which need a gradient whenever one of the results does."""
    never = torch.zeros((), dtype=torch.bool, device=x.device)
    for result in results:
        x = torch.where(never, result.sum().real.to(x.dtype), x)
    return x


def _own_copy(x: Tensor) -> Tensor:
    """The operator takes no tensor twice, and the state must keep its strides."""
    return x.clone(memory_format=torch.contiguous_format)


def _succeeds(attempt: Callable[[], Any]) -> bool:
    """The exporter does not survive an error in a module that it calls. In an operator, Dynamo makes the call."""

    def step(carry: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        attempt()
        return carry.clone(), x.clone()

    try:
        scan(step, torch.zeros(1), torch.zeros(1))
    except torch._dynamo.exc.TorchDynamoException:
        return False
    return True
