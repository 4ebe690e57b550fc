"""Plait inside PyTorch: compiled recurrences around PyTorch's own cells, and Plait's models as its modules."""

from importlib.util import find_spec as _find_spec

from plait.ir.errors import UnsupportedError as _UnsupportedError

if _find_spec("torch") is None:
    raise _UnsupportedError("plait.torch needs PyTorch", hint="Run: pip install plait[torch]")

from plait.torch._module import Module
from plait.torch._recurrence import Recurrence

__all__ = ["Module", "Recurrence"]
