"""Layers that look at other frames of a sequence."""

from __future__ import annotations

from typing import Any

from plait._src.base.arguments import whole_number
from plait._src.model.graph.axis import AxisLike
from plait._src.model.graph.function import Function, TensorLike
from plait._src.model.graph.stored import Constant
from plait._src.model.layers.constructors import OFF, ZERO, constructor
from plait._src.model.layers.recurrence import as_initial_state
from plait._src.model.layers.wiring import block, block_if_stored
from plait._src.model.ops import sequence, splice


@constructor
def Delay(T: int = 1, initial_state: TensorLike | None = ZERO, name: str = "") -> Function:
    """A layer that gives, at each frame of a sequence, the input of `T` frames earlier.

    `default_options` can set `initial_state`.

    Args:
        T: The delay in frames. A negative one looks ahead.
        initial_state: What stands for the frames outside the sequence: a number, an array, a parameter, or a value for
            each sequence.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> x = P.sequence.input_variable(1)
        >>> P.layers.Delay(2, initial_state=-1)(x).eval([[[1], [2], [3]]])[0].tolist()
        [[-1.0], [-1.0], [1.0]]
    """
    initial = as_initial_state(initial_state)

    def delay(x: Any) -> Function:
        return sequence.delay(x, initial, T)

    return block_if_stored("Delay", name, delay, initial)


@constructor
def PastValueWindow(window_size: int, axis: AxisLike, go_backwards: bool = OFF, name: str = "") -> Function:
    """A layer that stacks the last frames of each sequence on a static axis, newest first.

    Its outputs have no sequence axis. `value` holds the frames, and zeros where the sequence is too short. `valid` is 1
    for real frames, and 0 for that padding.

    `default_options` can set `go_backwards`.

    Args:
        window_size: The number of frames.
        axis: The static axis along which they are joined, as in `splice`. For vectors, -2 is a new first axis.
        go_backwards: Take the first frames instead, oldest first.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> window = P.layers.PastValueWindow(3, axis=-2)(P.sequence.input_variable(1))
        >>> value, valid = window([[[5], [7]]])
        >>> value.tolist(), valid.tolist()
        ([[[7.0], [5.0], [0.0]]], [[[1.0], [1.0], [0.0]]])
    """
    window_size = whole_number(window_size, "window_size of PastValueWindow", 1)
    end, direction = (sequence.first, -1) if go_backwards else (sequence.last, 1)

    def stack(x: Any, name: str) -> Function:
        frames = [end(sequence.delay(x, time_step=direction * age)) for age in range(window_size)]
        return splice(*frames, axis=axis, name=name)

    def window(x: Any) -> tuple[Function, Function]:
        return stack(x, "value"), stack(sequence.broadcast_as(Constant(1, shape=1), x), "valid")

    return block("PastValueWindow", name, window)
