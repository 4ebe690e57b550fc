"""Layers that work along a sequence.

`Recurrence`, `RecurrenceFrom` and `Fold` run a step `(state, x) -> state` over the frames, and `UnfoldFrom` generates
frames from a state. `Delay` and `PastValueWindow` look at other frames. All are in `plait.layers` too.
"""

from plait._src.model.layers.delays import Delay, PastValueWindow
from plait._src.model.layers.recurrence import Fold, Recurrence, RecurrenceFrom, UnfoldFrom

# After `from plait.layers import *`, scripts expect `sequence` to be the operations too, as in `sequence.last(x)`.
from plait.ops.sequence import *  # noqa: F403

__all__ = ["Delay", "Fold", "PastValueWindow", "Recurrence", "RecurrenceFrom", "UnfoldFrom"]
