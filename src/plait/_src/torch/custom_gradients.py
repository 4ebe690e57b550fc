"""Noticing a `torch.autograd.Function` in a cell. An exported graph has its `forward`, but not its `backward`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.utils._pytree import tree_leaves

from plait._src.base.errors import UnsupportedError
from plait._src.base.location import Location
from plait._src.engine.ir.traversal import postorder


def custom_gradient_error(at: Location) -> UnsupportedError:
    return UnsupportedError(
        "the cell uses a torch.autograd.Function or a backward hook, whose gradient cannot be captured",
        at=at,
        hint="For a surrogate gradient, write soft + (hard - soft).detach().",
    )


def is_inside_function() -> bool:
    """`apply` may be native code, with no frame to find. But it switches forward mode off, which `no_grad` does not."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def outside_functions(frames: Sequence[FrameType]) -> Sequence[FrameType]:
    """Of frames from the innermost to the outermost, those beyond every Function's own methods."""
    classes = postorder([torch.autograd.Function], lambda parent: parent.__subclasses__())
    methods = [inspect.unwrap(method) for each in classes for method in (each.forward, each.setup_context)]
    codes = {getattr(method, "__code__", None) for method in methods}
    inside = [position for position, frame in enumerate(frames) if frame.f_code in codes]
    return frames[inside[-1] + 1 :] if inside else frames


def has_custom_gradient(function: Callable[..., Any], result: Any) -> bool:
    """Whether a registered operator has applied a Function. The calls that an operator makes cannot be watched."""
    if not isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return False
    last = [x.grad_fn for x in tree_leaves(result) if isinstance(x, torch.Tensor) and x.grad_fn is not None]
    nodes = postorder(last, lambda node: [earlier for earlier, _ in node.next_functions if earlier is not None])
    return any(isinstance(node, BackwardCFunction) for node in nodes)
