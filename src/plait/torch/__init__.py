"""Plait inside PyTorch: compiled recurrences around PyTorch's own cells, and Plait's models as its modules."""

from importlib.util import find_spec as _find_spec

from plait.ir.errors import MissingPackageError as _MissingPackageError
from plait.ir.messages import how_to_install as _how_to_install

if _find_spec("torch") is None:
    raise _MissingPackageError("plait.torch needs PyTorch", hint=_how_to_install("torch"))

from plait.torch._module import Module
from plait.torch._recurrence import Recurrence

__all__ = ["Module", "Recurrence"]
