"""Devices. The processor is the only one so far."""

from __future__ import annotations

import enum
from dataclasses import dataclass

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


def use_default_device() -> DeviceDescriptor:
    """The device that is used when none is named."""
    return _CPU


@entry_point
def try_set_default_device(new_default_device: DeviceDescriptor, acquire_device_lock: bool = False) -> bool:
    """Choose the default device, and say whether that worked."""
    check_device(new_default_device)
    return True


def check_device(device: object) -> None:
    if device is not None and device != _CPU:
        raise ArgumentError(f"{device!r} is not a device", hint="Pass cpu(), or leave the argument out.")
