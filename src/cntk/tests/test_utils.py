"""The call with which CNTK's tutorials begin."""

from plait._src.cntk.testing import set_device_from_pytest_env

__all__ = ["set_device_from_pytest_env"]
