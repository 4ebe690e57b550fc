"""Layers that work along a sequence."""

from plait.layers._delays import Delay, PastValueWindow
from plait.layers._recurrence import Fold, Recurrence, RecurrenceFrom, UnfoldFrom

__all__ = ["Delay", "Fold", "PastValueWindow", "Recurrence", "RecurrenceFrom", "UnfoldFrom"]


def __getattr__(name: str) -> object:
    # After `from plait.layers import *`, scripts expect `sequence` to be the operations, as in `sequence.last(x)`.
    from plait.ops import sequence

    if name not in sequence.__all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(sequence, name)
