"""Devices: the processor and the graphics cards, and which of them a call runs on."""

from __future__ import annotations

import enum
import numbers
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from plait._src.base.errors import ArgumentError, entry_point

if TYPE_CHECKING:
    from filelock import BaseFileLock

    from plait._src.engine.backends.cuda.cards import Card

PRECISIONS = ("tf32", "float32", "bfloat16")


class DeviceKind(enum.IntEnum):
    """The kinds of device, as `DeviceDescriptor.type` gives them.

    Attributes:
        CPU: The processor, with all its cores.
        GPU: An NVIDIA graphics card.
    """

    CPU = 0
    GPU = 1


@dataclass(frozen=True)
class DeviceDescriptor:
    """Names a device. Get one from `cpu`, `gpu` or `all_devices`.

    Pass it to `try_set_default_device`, or as the `device` of one call. Descriptors of the same device are equal.

    Example:
        >>> device = P.cpu()
        >>> device.type() == P.DeviceKind.CPU, device.id()
        (True, 0)
    """

    _kind: DeviceKind
    _id: int

    def type(self) -> DeviceKind:
        """Whether the device is the processor or a GPU."""
        return self._kind

    def id(self) -> int:
        """The device's number among those of its kind, from 0."""
        return self._id

    def is_locked(self) -> bool:
        """Whether one of your processes has locked the device, by `try_set_default_device`. The processor never is."""
        if self._kind is DeviceKind.CPU:
            return False
        if lock := _try_to_lock(self):
            lock.release()
        return lock is None

    def __repr__(self) -> str:
        return "CPU" if self._kind is DeviceKind.CPU else f"GPU[{self._id}] {card_of(self).properties.name}"


@dataclass(frozen=True)
class GPUProperties:
    """What `get_gpu_properties` returns.

    Attributes:
        device_id: The card's number, as `gpu` takes it.
        name: The name of its model.
        version_major, version_minor: Its compute capability, such as 9 and 0.
        cuda_cores: The number of its float32 units, as worked out from its multiprocessors and its generation.
        total_memory: All its memory, free or not, in MiB.
    """

    device_id: int
    name: str
    version_major: int
    version_minor: int
    cuda_cores: int
    total_memory: int


_CPU = DeviceDescriptor(DeviceKind.CPU, 0)
_NO_CHANGE = nullcontext()


class _Choices:
    """What the user has chosen for the whole process."""

    default: DeviceDescriptor | None = None
    excluded: frozenset[DeviceDescriptor] = frozenset()
    precision: str | None = None
    lock: BaseFileLock | None = None
    """On the default device."""


_of_this_call: ContextVar[DeviceDescriptor | None] = ContextVar("device", default=None)


def cpu() -> DeviceDescriptor:
    """The processor, which is the default device until another is chosen.

    Example:
        >>> x = P.input_variable(2)
        >>> (x + 1).eval([[1, 2]], device=P.cpu()).tolist()
        [[2.0, 3.0]]
    """
    return _CPU


def _count_cards() -> tuple[int, str]:
    """How many there are and, if there is none, why."""
    from plait._src.engine.backends.cuda.cards import count_cards

    return count_cards()


def card_of(device: DeviceDescriptor) -> Card:
    from plait._src.engine.backends.cuda.cards import card_numbered

    return card_numbered(device.id())


def _try_to_lock(device: DeviceDescriptor) -> BaseFileLock | None:
    from plait._src.engine.backends.cuda.locks import try_to_lock

    return try_to_lock(card_of(device))


@entry_point
def gpu(device_id: int) -> DeviceDescriptor:
    """The NVIDIA card with the number `device_id`, counted from 0.

    It needs the extra `cuda` or `cuda12`. To run on the card, pass it to `try_set_default_device`, or as the `device`
    of one call.

    Raises:
        ArgumentError: There is no such card. The message says why, such as that CuPy or the driver is missing.
    """
    count, reason = _count_cards()
    if not (isinstance(device_id, numbers.Integral) and 0 <= device_id < count):
        hint = f"They are numbered from 0 to {count - 1}." if count else reason
        raise ArgumentError(f"there is no GPU {device_id!r}", hint=hint)
    return DeviceDescriptor(DeviceKind.GPU, int(device_id))


def all_devices() -> tuple[DeviceDescriptor, ...]:
    """Every device that Plait can use: the GPUs, and then the processor.

    So the first is a GPU if there is one. Excluded and locked devices are listed too.

    Example:
        >>> P.all_devices()[-1]
        CPU
    """
    count, _ = _count_cards()
    gpus = [DeviceDescriptor(DeviceKind.GPU, number) for number in range(count)]
    return (*gpus, _CPU)


@entry_point
def get_gpu_properties(device: DeviceDescriptor) -> GPUProperties:
    """The name, compute capability, cores and memory of `device`, which must be a GPU."""
    if not isinstance(device, DeviceDescriptor) or device.type() is not DeviceKind.GPU:
        raise ArgumentError(f"{device!r} is not a GPU")
    card = card_of(device).properties
    major, minor = divmod(card.architecture, 10)
    cores_per_multiprocessor = 64 if card.architecture <= 80 else 128
    return GPUProperties(
        device_id=device.id(),
        name=card.name,
        version_major=major,
        version_minor=minor,
        cuda_cores=card.multiprocessors * cores_per_multiprocessor,
        total_memory=card.memory_bytes // 2**20,
    )


@entry_point
def set_excluded_devices(excluded_devices: Iterable[DeviceDescriptor]) -> None:
    """Keep the devices in the list `excluded_devices` from becoming the default one.

    The list replaces any earlier one. A default that has already been chosen stays, and a call may still name an
    excluded device.

    Example:
        >>> P.set_excluded_devices([P.cpu()])
        >>> P.try_set_default_device(P.cpu())
        False
        >>> P.set_excluded_devices([])
    """
    if not isinstance(excluded_devices, Iterable):
        raise ArgumentError(f"set_excluded_devices takes a list of devices, not {excluded_devices!r}")
    devices = list(excluded_devices)
    for device in devices:
        check_device(device)
    _Choices.excluded = frozenset(devices)


@entry_point
def use_default_device() -> DeviceDescriptor:
    """The device that is used when none is named.

    It is the one that `try_set_default_device` chose, or else the processor. If that is excluded, the first GPU that is
    not becomes the default.

    Example:
        >>> P.use_default_device() in P.all_devices()
        True
    """
    if _Choices.default is not None:
        return _Choices.default
    if _CPU not in _Choices.excluded:
        return _CPU
    allowed = [device for device in all_devices() if device not in _Choices.excluded]
    if not allowed:
        raise ArgumentError("there is no default device: set_excluded_devices has excluded them all")
    _Choices.default = allowed[0]
    return allowed[0]


@entry_point
def try_set_default_device(new_default_device: DeviceDescriptor, acquire_device_lock: bool = False) -> bool:
    """Choose the device for all calls that name none, and say whether that worked.

    It may be called at any time: a model belongs to no device, and its parameters move to where it runs.
    `try_set_default_device(all_devices()[0])` takes a GPU if there is one.

    Args:
        new_default_device: What `cpu` or `gpu` returns.
        acquire_device_lock: Whether to lock the GPU, until the next such choice. A lock tells your other processes,
            those that share the kernel cache, that the card is taken. It stops only those that ask for a lock too.

    Returns:
        False, with nothing changed, if the device is excluded, or if a lock is asked for and cannot be had. The
        processor has no lock.

    Example:
        >>> P.try_set_default_device(P.cpu(), acquire_device_lock=True)
        False
    """
    check_device(new_default_device)
    if new_default_device in _Choices.excluded or (acquire_device_lock and new_default_device == _CPU):
        return False
    lock = None
    if acquire_device_lock:
        is_ours = _Choices.lock is not None and new_default_device == _Choices.default
        lock = _Choices.lock if is_ours else _try_to_lock(new_default_device)
        if lock is None:
            return False
    if _Choices.lock is not None and _Choices.lock is not lock:
        _Choices.lock.release()
    _Choices.default = new_default_device
    _Choices.lock = lock
    return True


def has_chosen_default() -> bool:
    return _Choices.default is not None


@entry_point
def set_gpu_precision(precision: Literal["tf32", "float32", "bfloat16"]) -> None:
    """Choose how a GPU rounds the operands of large float32 products and convolutions.

    Sums and all other arithmetic stay in float32, float64 is never rounded, and the processor is not affected.

    Args:
        precision: "tf32" keeps 11 significant bits, "bfloat16" 8, and "float32" all 24, which forgoes the tensor cores.
            Until this is called, the variable `PLAIT_GPU_PRECISION` decides, and without that it is "tf32".
    """
    _Choices.precision = _checked_precision(precision, "the precision")


def gpu_precision() -> str:
    if _Choices.precision is not None:
        return _Choices.precision
    return _checked_precision(os.environ.get("PLAIT_GPU_PRECISION") or "tf32", "PLAIT_GPU_PRECISION")


def _checked_precision(precision: str, what: str) -> str:
    if precision not in PRECISIONS:
        raise ArgumentError(f"{what} is {precision!r}; it must be tf32, float32 or bfloat16")
    return precision


def check_device(device: object) -> None:
    if device is not None and not isinstance(device, DeviceDescriptor):
        raise ArgumentError(f"{device!r} is not a device", hint="Pass cpu() or gpu(0), or leave the argument out.")


def current_device() -> DeviceDescriptor:
    if chosen := _of_this_call.get() or _Choices.default:
        return chosen
    return use_default_device() if _Choices.excluded else _CPU


def running_on(device: DeviceDescriptor | None) -> AbstractContextManager[None]:
    """Within it, programs run on this device. None changes nothing."""
    return _NO_CHANGE if device is None else _RunningOn(device)


class _RunningOn:
    def __init__(self, device: DeviceDescriptor) -> None:
        check_device(device)
        self._device = device

    def __enter__(self) -> None:
        self._token = _of_this_call.set(self._device)

    def __exit__(self, *error: object) -> None:
        _of_this_call.reset(self._token)
