"""The border between PyTorch's tensors and the arrays that programs read. Only this file knows about devices."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes, is_in_torch_dispatch_mode

from plait._src.base.errors import ArgumentError, InvalidProgram, UnsupportedError
from plait._src.base.location import NOWHERE, Location
from plait._src.engine.backends.cuda.cards import Guest, guest
from plait._src.engine.backends.cuda.memory import DeviceArray
from plait._src.engine.ir.types import BOOL, FLOAT32, FLOAT64, INT32, INT64, Array, DType
from plait._src.engine.runtime.devices import DeviceDescriptor, DeviceKind, card_of, cpu
from plait._src.engine.runtime.executable import on_host

TORCH_TYPES = {BOOL: torch.bool, INT32: torch.int32, INT64: torch.int64, FLOAT32: torch.float32, FLOAT64: torch.float64}
NARROW_TYPES = {torch.int8: INT32, torch.uint8: INT32, torch.int16: INT32, torch.uint16: INT32, torch.uint32: INT64}
"""The integers that programs keep in a wider type."""
HALF_TYPES = {torch.float16: FLOAT32, torch.bfloat16: FLOAT32}
ELEMENT_TYPES: dict[torch.dtype, DType] = {
    **{theirs: ours for ours, theirs in TORCH_TYPES.items()},
    **NARROW_TYPES,
    **HALF_TYPES,
}

NO_CHANGE = contextlib.nullcontext()

_PACKAGES = tuple(os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__)))
_PLUMBING = (contextlib.__file__, "<frozen ", "<eval_with_key>")


def is_jit_tracing() -> bool:
    """Under `torch.jit.trace` a size is a tensor, and a choice that is made by it holds only for the example."""
    return torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]


def check_tensor(tensor: Tensor, what: str) -> None:
    """Refuse a tensor that no back end can read."""
    if isinstance(tensor, FakeTensor) or torch._C._is_tracing():
        raise UnsupportedError(
            "a plait.torch.Module cannot be traced, exported, or used inside the cell of a Recurrence",
            at=calling_line(),
        )
    if not (tensor.is_cpu or tensor.is_cuda):
        raise UnsupportedError(
            f"{what} is on the device {tensor.device}, and Plait runs only on the CPU and on NVIDIA GPUs",
            at=calling_line(),
            hint="Move it with .cpu().",
        )
    if tensor.layout is not torch.strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else "sparse"
        raise UnsupportedError(f"{what} is a {kind} tensor, and must be a dense one", at=calling_line())
    if tensor.dtype.to_real() not in ELEMENT_TYPES:
        raise UnsupportedError(
            f"{what} is of {tensor.dtype}, and Plait computes in float32, float64, bool and integers that fit int64",
            at=calling_line(),
            hint="Convert it with .float() or .long().",
        )


def widened(tensor: Tensor) -> Tensor:
    """Half precision is computed in float32."""
    return tensor.float() if tensor.dtype in HALF_TYPES else tensor


def as_array(tensor: Tensor) -> Array:
    """The tensor's own memory, unless it is not contiguous."""
    return tensor.contiguous().numpy(force=True)


def as_tensor(array: Array) -> Tensor:
    return torch.from_numpy(array)


def device_for(inputs: Sequence[Any]) -> DeviceDescriptor:
    """The GPU that some of the tensors are on, and otherwise the CPU. Those on the CPU are uploaded for the call."""
    if not (numbers := {x.get_device() for x in inputs if isinstance(x, Tensor) and x.is_cuda}):
        return cpu()
    if len(numbers) > 1:
        raise ArgumentError(f"the tensors are on several GPUs: {sorted(numbers)}", at=calling_line())
    return DeviceDescriptor(DeviceKind.GPU, numbers.pop())


@contextlib.contextmanager
def _as_guest(device: DeviceDescriptor) -> Iterator[None]:
    place = torch.device("cuda", device.id())
    if torch.cuda.is_current_stream_capturing():
        raise UnsupportedError("a layer of plait.torch cannot be captured in a CUDA graph", at=calling_line())

    def allocate(shape: tuple[int, ...], dtype: DType) -> tuple[int, Tensor]:
        tensor = torch.empty(shape, dtype=TORCH_TYPES[dtype], device=place)
        return tensor.data_ptr(), tensor

    token = guest.set(Guest(torch.cuda.current_stream(device.id()).cuda_stream, allocate))
    try:
        yield
    finally:
        guest.reset(token)


def as_pytorch_would(device: DeviceDescriptor) -> contextlib.AbstractContextManager[None]:
    """Within it, programs on a GPU use PyTorch's current stream, and its memory for their results."""
    return NO_CHANGE if device is cpu() else _as_guest(device)


def as_input(tensor: Tensor, shape: tuple[int, ...], device: DeviceDescriptor) -> Any:
    """The tensor's own memory in this shape, wherever it is."""
    if not tensor.is_cuda:
        return as_array(tensor).reshape(shape)
    if tensor.is_neg() or not tensor.is_contiguous():
        tensor = tensor.detach().resolve_neg().contiguous()
    if tensor.numel() != math.prod(shape):
        raise InvalidProgram(f"a tensor of shape {tuple(tensor.shape)} is passed as {shape}")
    return DeviceArray(card_of(device), tensor.data_ptr(), shape, ELEMENT_TYPES[tensor.dtype], tensor)


def as_result(result: Any, shape: Sequence[int] | None, device: DeviceDescriptor) -> Tensor:
    """A program's output as a tensor on this device, in the same memory if it is already there."""
    if isinstance(result, DeviceArray) and isinstance(result.owner, Tensor):
        return result.owner if shape is None else result.owner.view(shape).detach()
    array = on_host(result)
    tensor = torch.from_numpy(array if shape is None else array.reshape(shape))
    return tensor if device is cpu() else tensor.cuda(device.id())


def is_transformed() -> bool:
    """Whether `torch.func` or forward mode is at work, so that tensors may carry more than their numbers."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def outside_transforms() -> contextlib.AbstractContextManager[Any]:
    """Where new tensors are plain ones, no tensor has a tangent, and no mode sees the operators."""
    is_watched = is_transformed() or is_in_torch_dispatch_mode()
    return _transforms_suspended() if is_watched else NO_CHANGE


@contextlib.contextmanager
def _transforms_suspended() -> Iterator[None]:
    with temporarily_clear_interpreter_stack(), forward_ad._set_fwd_grad_enabled(False), _disable_current_modes():
        yield


def is_users(file: str) -> bool:
    return not file.startswith((*_PACKAGES, *_PLUMBING))


def calling_line() -> Location:
    """The innermost line on the call stack that is neither Plait's nor PyTorch's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno) if frame else NOWHERE


def random_seed() -> Tensor:
    """Drawn from PyTorch's generator, so that `torch.manual_seed` decides what a program draws."""
    return torch.randint(-(2**31), 2**31, (), dtype=torch.int32, device="cpu")
