"""The devices that networks run on."""

from plait._src.engine.runtime.devices import (
    DeviceDescriptor,
    DeviceKind,
    GPUProperties,
    all_devices,
    cpu,
    get_gpu_properties,
    gpu,
    set_excluded_devices,
    set_gpu_precision,
    try_set_default_device,
    use_default_device,
)

__all__: list[str] = [
    "DeviceDescriptor",
    "DeviceKind",
    "GPUProperties",
    "all_devices",
    "cpu",
    "get_gpu_properties",
    "gpu",
    "set_excluded_devices",
    "set_gpu_precision",
    "try_set_default_device",
    "use_default_device",
]
