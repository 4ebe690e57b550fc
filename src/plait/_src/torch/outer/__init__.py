"""A loop inside a model that PyTorch itself is tracing.

Under `torch.compile` it stays Plait's native loop, as one operator. An exported model must run without Plait, so there
it is one of PyTorch's own loops.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from plait._src.torch.outer.compiling import run_compiled
from plait._src.torch.outer.exporting import run_exported
from plait._src.torch.outer.scripting import run_scripted
from plait._src.torch.tensors import is_jit_tracing


def is_traced() -> bool:
    """Whether `torch.compile`, `torch.export` or `torch.jit.trace` is recording the caller."""
    return torch.compiler.is_dynamo_compiling() or _is_exporting() or is_jit_tracing()


def run_traced(cell: Callable[..., Any], input: Any, state: Any, reverse: bool, only_pairs: bool) -> tuple[Any, Any]:
    """What `run_loop` returns, in a form that the tracer at work can record."""
    if _is_exporting():
        return run_exported(cell, input, state, reverse, only_pairs)
    if is_jit_tracing():
        return run_scripted(cell, input, state, reverse, only_pairs)
    return run_compiled(cell, input, state, reverse, only_pairs)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_exporting() -> bool:
    """Wherever the Dynamo of PyTorch 2.11 traces the question, it says yes."""
    return _ask_untraced()


_ask_untraced = torch.compiler.disable(torch.compiler.is_exporting)  # type: ignore[no-untyped-call]
