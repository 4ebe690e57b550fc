"""The loop under `torch.jit.trace` and `torch.onnx.export(dynamo=False)`: a traced step in a scripted loop."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.jit._trace import trace

from plait._src.base.errors import UnsupportedError
from plait._src.torch.capture.watching import Watcher
from plait._src.torch.cells import CellCall
from plait._src.torch.forms import map_tensors
from plait._src.torch.outer import dynamo
from plait._src.torch.outer.stepping import frames_of, like, manner_of, take_step, tensors_in
from plait._src.torch.sequences import Sequences
from plait._src.torch.tensors import calling_line

_SOURCE = """
def loop({frames}{outputs}{state}{others}):
    {stacks}
    for time in range(1, frames_0.size(0)):
        {outputs}{state} = step({slices}{state}{others})
        {appends}
    return {stacked}{state}
"""
"""It starts with the first step's results. TorchScript has no way to say this for any number of tensors."""

_CHUNKING = """
graph(%x, %count, %axis):
    %chunks : Tensor[] = aten::{}(%x, %count, %axis)
    return (%chunks)
"""

_units: list[torch.jit.CompilationUnit] = []
"""A trace points into these without keeping them alive."""


def run_scripted(cell: Callable[..., Any], input: Any, state: Any, reverse: bool, only_pairs: bool) -> tuple[Any, Any]:
    with _trace_suspended():
        frames_of(input)
        sequences = Sequences.of(input)
        manner = manner_of(cell, map_tensors(lambda x: x[0], input), state, only_pairs, _succeeds)
    if reverse:
        input = map_tensors(lambda x: x.flip(0), input)
    x = map_tensors(lambda x: x[0], input)
    first = output, state = take_step(cell, x, state, manner.is_pair_at_first)
    _mend_chunks(torch._C._get_tracing_state().graph())
    with _trace_suspended():
        others = _tensors_read(cell, sequences, state)
        step = _traced_step(cell, x, state, manner.is_pair_later, others)
        loop = _loop_around(step, *(len(tensors_in(part)) for part in (x, output, state, others)))
    # Autograd would not let the cell write into the chunks that stand for unsafe ones.
    with torch.set_grad_enabled(torch.is_grad_enabled() and not torch.onnx.is_in_onnx_export()):
        outputs, final = like(first, loop(*tensors_in((input, output, state, others))))
    return map_tensors(lambda x: x.flip(0), outputs) if reverse else outputs, final


def _tensors_read(cell: Callable[..., Any], sequences: Sequences, state: Any) -> list[Tensor]:
    """Besides its arguments. A capture also refuses what a trace would silently leave out, such as a branch."""
    call = CellCall(cell, sequences, state, only_pairs=False)
    call.watcher = Watcher()  # No other loop must find a capture that took tensors for numbers.
    sizes: list[Tensor] = []
    try:
        sighting = call.capture()
    except UnsupportedError:
        # The cell may use a size that it has from outside, which the tracer has made a tensor.
        with dynamo.taking_integers_for_numbers(sizes):
            sighting = call.capture()
    capture = sighting.capture
    if capture.assigned or capture.step.written:
        raise UnsupportedError(
            f"the cell changes {' and '.join(capture.assigned) or 'a tensor'}, so its loop cannot be exported",
            at=calling_line(),
            hint="Return what changes as a part of the state.",
        )
    return [x for position, x in enumerate(sighting.tensors) if position not in capture.own] + sizes


def _succeeds(attempt: Callable[[], Any]) -> bool:
    try:
        attempt()
    except Exception:
        return False
    return True


@contextmanager
def _trace_suspended() -> Iterator[None]:
    outer = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        # PyTorch deprecates TorchScript, of which the caller has been told already.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            yield
    finally:
        torch._C._set_tracing_state(outer)  # type: ignore[attr-defined]


def _traced_step(cell: Callable[..., Any], x: Any, state: Any, is_pair: bool, others: list[Tensor]) -> Any:
    own = [part.clone() for part in tensors_in((x, state))]

    def step(*tensors: Tensor) -> tuple[Tensor, ...]:
        # The cell finds the others by itself, and the tracer knows them for its inputs.
        frame, old = like((x, state), tensors[: len(own)])
        return tuple(tensors_in(take_step(cell, frame, old, is_pair)))

    traced = trace(step, (*own, *others), check_trace=False)  # type: ignore[no-untyped-call]
    _mend_chunks(traced.graph)
    return traced


def _mend_chunks(graph: Any) -> None:
    """nn.GRUCell's `unsafe_chunk` can be written to ONNX only for known sizes, and none is known in or after a loop."""
    if torch.onnx.is_in_onnx_export():
        unsafe, safe = (_CHUNKING.format(name) for name in ("unsafe_chunk", "chunk"))
        torch._C._jit_pass_custom_pattern_based_rewrite_graph(unsafe, safe, graph)


def _loop_around(step: Callable[..., Any], frames: int, outputs: int, state: int, others: int) -> Callable[..., Any]:
    def listed(pattern: str, count: int) -> str:
        return "".join(pattern.format(n=n) + ", " for n in range(count))

    source = _SOURCE.format(
        frames=listed("frames_{n}", frames),
        slices=listed("frames_{n}[time]", frames),
        outputs=listed("output_{n}", outputs),
        stacks="\n    ".join(f"stack_{n} = [output_{n}]" for n in range(outputs)),
        appends="\n        ".join(f"stack_{n}.append(output_{n})" for n in range(outputs)),
        stacked=listed("torch.stack(stack_{n})", outputs),
        state=listed("state_{n}", state),
        others=listed("other_{n}", others),
    )
    unit = torch.jit.CompilationUnit()
    _units.append(unit)
    unit.define(source, {"step": step, "torch": torch}.get)
    return unit.loop
