"""Devices. The processor is the only one so far."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NoReturn

from plait.ir.errors import ArgumentError, entry_point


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
        """Whether another process has reserved the device. Plait never reserves one."""
        return False

    def __repr__(self) -> str:
        return "CPU"


_CPU = DeviceDescriptor(DeviceKind.CPU, 0)
_excluded: set[DeviceDescriptor] = set()


def cpu() -> DeviceDescriptor:
    """The processor."""
    return _CPU


@entry_point
def gpu(device_id: int) -> DeviceDescriptor:
    """A graphics card. Plait has no back end for one yet, so this raises."""
    raise ArgumentError(f"there is no GPU {device_id}: this version of Plait runs only on the CPU")


def all_devices() -> tuple[DeviceDescriptor, ...]:
    """Every device that Plait can use."""
    return (_CPU,)


@entry_point
def get_gpu_properties(device: DeviceDescriptor) -> NoReturn:
    """The properties of a graphics card. No device is one yet, so this raises."""
    raise ArgumentError(f"{device!r} is not a GPU")


@entry_point
def set_excluded_devices(excluded_devices: Iterable[DeviceDescriptor]) -> None:
    """Keep these devices from becoming the default one. The list replaces any earlier one."""
    devices = list(excluded_devices)
    for device in devices:
        check_device(device)
    _excluded.clear()
    _excluded.update(devices)


@entry_point
def use_default_device() -> DeviceDescriptor:
    """The device that is used when none is named."""
    if _CPU in _excluded:
        raise ArgumentError("there is no default device: set_excluded_devices has excluded them all")
    return _CPU


@entry_point
def try_set_default_device(new_default_device: DeviceDescriptor, acquire_device_lock: bool = False) -> bool:
    """Choose the default device, and say whether that worked. The processor cannot be locked."""
    check_device(new_default_device)
    return not acquire_device_lock and new_default_device not in _excluded


def check_device(device: object) -> None:
    if device is not None and device != _CPU:
        raise ArgumentError(f"{device!r} is not a device", hint="Pass cpu(), or leave the argument out.")
