"""Layers that look at other frames of a sequence."""

from __future__ import annotations

from typing import Any

from plait._src.base.arguments import whole_number
from plait._src.model.graph.function import Function
from plait._src.model.graph.variable import Constant
from plait._src.model.layers.constructors import OFF, ZERO, constructor
from plait._src.model.layers.recurrence import as_initial_state
from plait._src.model.layers.wiring import block, block_if_stored
from plait._src.model.ops import sequence, splice


@constructor
def Delay(T: int = 1, initial_state: Any = ZERO, name: str = "") -> Function:
    """The input `T` frames earlier (later, if negative), and `initial_state` outside the sequence."""
    initial = as_initial_state(initial_state)

    def delay(x: Any) -> Function:
        return sequence.delay(x, initial, T)

    return block_if_stored("Delay", name, delay, initial)


@constructor
def PastValueWindow(window_size: int, axis: Any, go_backwards: bool = OFF, name: str = "") -> Function:
    """The last `window_size` frames of each sequence, newest first, stacked on the static `axis`.

    A second output is 1 for real frames, and 0 for padding. `go_backwards` takes the first frames.
    """
    window_size = whole_number(window_size, "window_size of PastValueWindow", 1)
    end, direction = (sequence.first, -1) if go_backwards else (sequence.last, 1)

    def stack(x: Any, name: str) -> Function:
        frames = [end(sequence.delay(x, time_step=direction * age)) for age in range(window_size)]
        return splice(*frames, axis=axis, name=name)

    def window(x: Any) -> tuple[Function, Function]:
        return stack(x, "value"), stack(sequence.broadcast_as(Constant(1, shape=1), x), "valid")

    return block("PastValueWindow", name, window)
