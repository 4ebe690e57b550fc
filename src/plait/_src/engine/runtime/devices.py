"""Devices: the processor and the graphics cards, and which of them a call runs on."""

from __future__ import annotations

import enum
import numbers
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

from plait._src.base.errors import ArgumentError, entry_point

if TYPE_CHECKING:
    from filelock import BaseFileLock

    from plait._src.engine.backends.cuda.cards import Card

PRECISIONS = ("tf32", "float32", "bfloat16")


class DeviceKind(enum.IntEnum):
    """The kinds of device."""

    CPU = 0
    GPU = 1


@dataclass(frozen=True)
class DeviceDescriptor:
    """Names a device. Get one from `cpu`, `gpu` or `all_devices`."""

    _kind: DeviceKind
    _id: int

    def type(self) -> DeviceKind:
        """The kind of device."""
        return self._kind

    def id(self) -> int:
        """The device's number among those of its kind."""
        return self._id

    def is_locked(self) -> bool:
        """Whether one of your processes has locked the device, by `try_set_default_device`."""
        if self._kind is DeviceKind.CPU:
            return False
        if lock := _try_to_lock(self):
            lock.release()
        return lock is None

    def __repr__(self) -> str:
        return "CPU" if self._kind is DeviceKind.CPU else f"GPU[{self._id}] {card_of(self).properties.name}"


@dataclass(frozen=True)
class GPUProperties:
    """What `get_gpu_properties` returns. The version is the compute capability, and the memory is in MiB."""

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
    """The processor."""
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
    """An NVIDIA card, numbered from 0. If there is no such card, the error says why."""
    count, reason = _count_cards()
    if not (isinstance(device_id, numbers.Integral) and 0 <= device_id < count):
        hint = f"They are numbered from 0 to {count - 1}." if count else reason
        raise ArgumentError(f"there is no GPU {device_id!r}", hint=hint)
    return DeviceDescriptor(DeviceKind.GPU, int(device_id))


def all_devices() -> tuple[DeviceDescriptor, ...]:
    """Every device that Plait can use: the GPUs, and then the processor."""
    count, _ = _count_cards()
    gpus = [DeviceDescriptor(DeviceKind.GPU, number) for number in range(count)]
    return (*gpus, _CPU)


@entry_point
def get_gpu_properties(device: DeviceDescriptor) -> GPUProperties:
    """The properties of a graphics card."""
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
    """Keep these devices from becoming the default one. The list replaces any earlier one."""
    devices = list(excluded_devices)
    for device in devices:
        check_device(device)
    _Choices.excluded = frozenset(devices)


@entry_point
def use_default_device() -> DeviceDescriptor:
    """The device that is used when none is named: the processor, unless it is excluded or another was chosen."""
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
    """Choose the default device, at any time, and say whether that worked.

    A lock tells your other processes that a GPU is taken, until the next such choice. The processor has none.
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
def set_gpu_precision(precision: str) -> None:
    """How a GPU rounds the operands of large float32 products: "tf32" (the default), "float32" or "bfloat16".

    Sums and all other arithmetic stay in float32, and float64 is always exact.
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
