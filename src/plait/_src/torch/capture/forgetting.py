"""Freeing what PyTorch would keep of captures that are no longer wanted."""

from __future__ import annotations

import weakref
from collections.abc import Container
from types import CodeType

from torch._C._dynamo.eval_frame import _debug_get_cache_entry_list, reset_code
from torch._dynamo.guards import CheckFunctionManager
from torch._subclasses import FakeTensorMode
from torch.fx.experimental import symbolic_shapes


def forget_captures(code: CodeType) -> None:
    """The captures refer back to their code, and the collector cannot see through a code object."""
    guards = {entry.guard_manager for entry in _debug_get_cache_entry_list(code)}
    reset_code(code)
    _stop_waiting(guards)
    # These are only memos, but several have no limit, and they hold every symbolic size and tensor of a capture.
    memos = FakeTensorMode, symbolic_shapes._maybe_evaluate_static_worker, *vars(symbolic_shapes.ShapeEnv).values()
    for memo in memos:
        if hasattr(memo, "cache_clear"):
            memo.cache_clear()


def _stop_waiting(guards: Container[object]) -> None:
    """Guards wait for the death of each object that they know by its identity, and modules and types never die."""
    for finalizer, waiting in weakref.finalize._registry.copy().items():  # type: ignore[attr-defined]
        method = getattr(waiting.func, "func", None)
        owner = getattr(method, "__self__", None)
        if isinstance(owner, CheckFunctionManager) and getattr(owner, "guard_manager", None) in guards:
            finalizer.detach()
