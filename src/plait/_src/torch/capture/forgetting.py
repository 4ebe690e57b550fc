"""Freeing what PyTorch would keep of captures that are no longer wanted."""

from __future__ import annotations

from types import CodeType

from torch._C._dynamo.eval_frame import reset_code
from torch._subclasses import FakeTensorMode
from torch.fx.experimental import symbolic_shapes


def forget_captures(code: CodeType) -> None:
    """The captures refer back to their code, and the collector cannot see through a code object."""
    reset_code(code)
    # These are only memos, but several have no limit, and they hold every symbolic size and tensor of a capture.
    memos = FakeTensorMode, symbolic_shapes._maybe_evaluate_static_worker, *vars(symbolic_shapes.ShapeEnv).values()
    for memo in memos:
        if hasattr(memo, "cache_clear"):
            memo.cache_clear()
