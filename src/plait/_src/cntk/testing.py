"""The call with which CNTK's tutorials begin."""

import os

from plait._src.base.errors import entry_point
from plait._src.engine.runtime.devices import cpu, gpu, try_set_default_device


@entry_point
def set_device_from_pytest_env() -> None:
    """Use the device that the environment variable TEST_DEVICE names, if it is set."""
    if (name := os.environ.get("TEST_DEVICE")) is not None:
        try_set_default_device(cpu() if name == "cpu" else gpu(0))
