"""Plait inside PyTorch: compiled recurrences around PyTorch's own cells, and Plait's models as its modules."""

from importlib.util import find_spec as _find_spec

from plait._src.base.errors import MissingPackageError as _MissingPackageError
from plait._src.base.messages import how_to_install as _how_to_install

if _find_spec("torch") is None:
    raise _MissingPackageError("plait.torch needs PyTorch", hint=_how_to_install("torch"))

from plait._src.torch.layers import GRU, LSTM, RNN
from plait._src.torch.module import Module
from plait._src.torch.recurrence import Recurrence, scan
from plait._src.torch.stack import Stack

__all__ = ["GRU", "LSTM", "RNN", "Module", "Recurrence", "Stack", "scan"]
