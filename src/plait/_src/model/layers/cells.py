"""The standard step functions. They are plain arithmetic, and the compiler treats them like any user's cell.

A model lists its parameters in the order that its expressions reach them, and checkpoints rely on that order. So
the terms of these sums and products must not be swapped.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from plait._src.base.errors import ArgumentError, UnsupportedError
from plait._src.model.graph.defaults import default_override_or
from plait._src.model.graph.dimensions import INFERRED, as_dims
from plait._src.model.graph.function import Function
from plait._src.model.graph.variable import Parameter
from plait._src.model.layers.constructors import GLOROT, OFF, ZERO, constructor
from plait._src.model.layers.normalization import Stabilizer
from plait._src.model.layers.wiring import LINEAR, activate, block
from plait._src.model.ops import sigmoid, slice, tanh, times

_TANH: Any = default_override_or(tanh)
_SIGMOID: Any = default_override_or(sigmoid)


class _Cell:
    """The sizes of a cell, and the parts that all cells make alike."""

    def __init__(self, kind: str, shape: Any, cell_shape: Any, init: Any, stabilized: bool) -> None:
        self.size = one_size(kind, "shape", shape)
        self.inner_size = self.size if cell_shape is None else one_size(kind, "cell_shape", cell_shape)
        self._init, self._stabilized, self._projects = init, stabilized, cell_shape is not None

    def weights(self, name: str, *shape: int) -> Parameter:
        return Parameter(shape, self._init, name=name)

    def stabilizer(self, name: str) -> Callable[[Any], Any]:
        return Stabilizer(4, True, f"{name}_stabilizer") if self._stabilized else lambda x: x

    def projection(self) -> Callable[[Any], Any]:
        if not self._projects:
            return lambda x: x
        stabilize, matrix = self.stabilizer("P"), self.weights("P", self.inner_size, self.size)
        return lambda x: times(stabilize(x), matrix)

    def split(self, stacked: Any, count: int) -> list[Function]:
        return [slice(stacked, -1, n * self.inner_size, (n + 1) * self.inner_size) for n in range(count)]


def one_size(kind: str, what: str, shape: Any) -> int:
    sizes = as_dims(shape)
    if len(sizes) != 1 or sizes[0] < 1:
        raise ArgumentError(f"{what} of {kind} must be one positive number, not {shape!r}")
    return sizes[0]


@constructor
def LSTM(
    shape: Any,
    cell_shape: Any = None,
    activation: Any = _TANH,
    use_peepholes: bool = OFF,
    init: Any = GLOROT,
    init_bias: Any = ZERO,
    enable_self_stabilization: bool = OFF,
    name: str = "",
) -> Function:
    """A long short-term memory step, (h, c, x) -> (h, c), for `Recurrence` or `Fold`.

    `W`, `H` and `b` hold the input gate, the candidate, the forget gate and the output gate, in that order. With
    `cell_shape`, the memory has that size and `P` projects the output to `shape`.
    """
    cell = _Cell("LSTM", shape, cell_shape, init, enable_self_stabilization)
    n = cell.inner_size
    b = Parameter(4 * n, init_bias, name="b")
    W, H = cell.weights("W", INFERRED, 4 * n), cell.weights("H", cell.size, 4 * n)
    peepholes = {gate: cell.weights(f"C{gate}", n) for gate in "ifo" if use_peepholes}
    project, stabilize_h, stabilize_old_c, stabilize_c = cell.projection(), *map(cell.stabilizer, ("dh", "dc", "c"))

    def lstm(dh: Any, dc: Any, x: Any) -> tuple[Any, Any]:
        admit, candidate, keep, emit = cell.split(b + times(x, W) + times(stabilize_h(dh), H), 4)
        if use_peepholes:
            seen = stabilize_old_c(dc)
            admit, keep = admit + peepholes["i"] * seen, keep + peepholes["f"] * seen
        c = sigmoid(keep) * dc + sigmoid(admit) * activate(activation, candidate)
        if use_peepholes:
            emit = emit + peepholes["o"] * stabilize_c(c)
        return project(sigmoid(emit) * activate(activation, c)), c

    return block("LSTM", name, lstm)


@constructor
def GRU(
    shape: Any,
    cell_shape: Any = None,
    activation: Any = _TANH,
    init: Any = GLOROT,
    init_bias: Any = ZERO,
    enable_self_stabilization: bool = OFF,
    name: str = "",
) -> Function:
    """A gated recurrent step, (h, x) -> h, for `Recurrence` or `Fold`.

    `W` and `b` hold the update gate, the reset gate and the candidate, and `H` the two gates. The reset gate
    multiplies the state before the candidate's matrix `H1` does.
    """
    cell = _Cell("GRU", shape, cell_shape, init, enable_self_stabilization)
    if (n := cell.size) != cell.inner_size:
        raise UnsupportedError(
            f"GRU does not support a cell_shape ({cell.inner_size}) other than its shape ({n})",
            hint="Follow the recurrence with a Dense layer, or use LSTM.",
        )
    b = Parameter(3 * n, init_bias, name="b")
    W, H, H1 = cell.weights("W", INFERRED, 3 * n), cell.weights("H", n, 2 * n), cell.weights("H1", n, n)
    project, stabilize = cell.projection(), cell.stabilizer("dh")

    def gru(dh: Any, x: Any) -> Any:
        h = stabilize(dh)
        *gates, drive = cell.split(b + times(x, W), 3)
        update, reset = (sigmoid(new + old) for new, old in zip(gates, cell.split(times(h, H), 2), strict=True))
        candidate = activate(activation, drive + times(h * reset, H1))
        return project((1 - update) * candidate + update * h)

    return block("GRU", name, gru)


@constructor
def MinGRU(shape: Any, activation: Any = LINEAR, init: Any = GLOROT, init_bias: Any = ZERO, name: str = "") -> Function:
    """The minimal GRU of Feng et al. (2024), (h, x) -> (1 - z) * h + z * candidate, for `Recurrence` or `Fold`.

    `W` and `b` hold the gate z and the candidate, which read only `x`. An `activation` applies to the candidate.
    """
    cell = _Cell("MinGRU", shape, None, init, stabilized=False)
    b, W = Parameter(2 * cell.size, init_bias, name="b"), cell.weights("W", INFERRED, 2 * cell.size)

    def min_gru(h: Any, x: Any) -> Any:
        gate, candidate = cell.split(b + times(x, W), 2)
        z = sigmoid(gate)
        return (1 - z) * h + z * activate(activation, candidate)

    return block("MinGRU", name, min_gru)


@constructor
def RNNStep(
    shape: Any,
    cell_shape: Any = None,
    activation: Any = _SIGMOID,
    init: Any = GLOROT,
    init_bias: Any = ZERO,
    enable_self_stabilization: bool = OFF,
    name: str = "",
) -> Function:
    """The plain recurrent step, (h, x) -> activation(x @ W + h @ H + b), for `Recurrence` or `Fold`.

    With `cell_shape`, the activation has that size and `P` projects it to `shape`.
    """
    cell = _Cell("RNNStep", shape, cell_shape, init, enable_self_stabilization)
    b = Parameter(cell.inner_size, init_bias, name="b")
    W, H = cell.weights("W", INFERRED, cell.inner_size), cell.weights("H", cell.size, cell.inner_size)
    project, stabilize = cell.projection(), cell.stabilizer("dh")

    def rnn_step(dh: Any, x: Any) -> Any:
        return project(activate(activation, times(x, W) + times(stabilize(dh), H) + b))

    return block("RNNStep", name, rnn_step)


RNNUnit = RNNStep
"""An older name of `RNNStep`."""
