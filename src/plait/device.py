"""Devices."""

from plait.runtime.devices import (
    DeviceDescriptor,
    DeviceKind,
    all_devices,
    cpu,
    gpu,
    try_set_default_device,
    use_default_device,
)

__all__: list[str] = [
    "DeviceDescriptor",
    "DeviceKind",
    "all_devices",
    "cpu",
    "gpu",
    "try_set_default_device",
    "use_default_device",
]
