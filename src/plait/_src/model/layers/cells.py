"""The standard step functions. They are plain arithmetic, and the compiler treats them like any user's cell.

A model lists its parameters in the order that its expressions reach them, and checkpoints rely on that order. So
the terms of these sums and products must not be swapped.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from plait._src.base.errors import ArgumentError, UnsupportedError
from plait._src.model.graph.defaults import default_override_or
from plait._src.model.graph.dimensions import INFERRED, ShapeLike, as_dims
from plait._src.model.graph.function import Function, LayerLike
from plait._src.model.graph.initializers import InitLike
from plait._src.model.graph.stored import Parameter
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
        self._init, self._stabilized = init, stabilized
        self._projects = cell_shape is not None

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
    shape: ShapeLike,
    cell_shape: ShapeLike | None = None,
    activation: LayerLike | None = _TANH,
    use_peepholes: bool = OFF,
    init: InitLike = GLOROT,
    init_bias: InitLike = ZERO,
    enable_self_stabilization: bool = OFF,
    name: str = "",
) -> Function:
    """A long short-term memory step, `(h, c, x) -> (h, c)`, for `Recurrence` or `Fold`.

    The new memory is `c = forget * c + input * activation(candidate)`, and the new output `h = output * activation(c)`.
    For a memory of size n, `W` is `(inputs, 4 * n)`, `H` is `(shape, 4 * n)` and `b` is `(4 * n,)`. `x @ W + h @ H + b`
    holds the input gate, the candidate, the forget gate and the output gate, in that order. The gates go through
    `sigmoid`.

    `default_options` can set `activation`, `use_peepholes`, `init`, `init_bias` and `enable_self_stabilization`.

    Args:
        shape: The size of the output `h`, and of the memory unless `cell_shape` is given.
        cell_shape: The size of the memory `c`. With it, `P` of shape `(n, shape)` projects the output.
        activation: The function of the candidate, and of the memory on its way out.
        use_peepholes: Whether the gates also see the memory, times `Ci`, `Cf` and `Co`, each of shape `(n,)`.
        init: The first values of the weights: an initializer or a number.
        init_bias: The first values of `b`.
        enable_self_stabilization: Whether a state is multiplied by a learned number, as in `Stabilizer`, before it
            meets its weights.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> cell = P.layers.LSTM(8)
        >>> h = P.layers.Recurrence(cell)(P.sequence.input_variable(3))
        >>> h.eval([np.ones((5, 3))])[0].shape
        (5, 8)
        >>> cell.W.shape, cell.H.shape, cell.b.shape
        ((3, 32), (8, 32), (32,))
    """
    cell = _Cell("LSTM", shape, cell_shape, init, enable_self_stabilization)
    n = cell.inner_size
    b = Parameter(4 * n, init_bias, name="b")
    W, H = cell.weights("W", INFERRED, 4 * n), cell.weights("H", cell.size, 4 * n)
    peepholes = {gate: cell.weights(f"C{gate}", n) for gate in "ifo" if use_peepholes}
    project = cell.projection()
    stabilize_h, stabilize_old_c, stabilize_c = map(cell.stabilizer, ("dh", "dc", "c"))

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
    shape: ShapeLike,
    cell_shape: ShapeLike | None = None,
    activation: LayerLike | None = _TANH,
    init: InitLike = GLOROT,
    init_bias: InitLike = ZERO,
    enable_self_stabilization: bool = OFF,
    name: str = "",
) -> Function:
    """A gated recurrent step, `(h, x) -> h`, for `Recurrence` or `Fold`.

    The new state is `(1 - update) * activation(candidate) + update * h`. For a state of size n, `W` is
    `(inputs, 3 * n)` and `b` is `(3 * n,)`: they hold the update gate, the reset gate and the candidate. `H`, of shape
    `(n, 2 * n)`, holds the two gates. The reset gate multiplies the state before the candidate's matrix `H1`, of shape
    `(n, n)`, does.

    `default_options` can set `activation`, `init`, `init_bias` and `enable_self_stabilization`.

    Args:
        shape: The size of the state.
        cell_shape: If given, it must equal `shape`. The new state then goes through `P`, of shape `(n, n)`.
        activation: The function of the candidate.
        init: The first values of the weights: an initializer or a number.
        init_bias: The first values of `b`.
        enable_self_stabilization: Whether a state is multiplied by a learned number, as in `Stabilizer`, before it
            meets its weights.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> cell = P.layers.GRU(8)
        >>> last = P.layers.Fold(cell)(P.sequence.input_variable(3))
        >>> last.eval([np.ones((5, 3)), np.ones((2, 3))]).shape
        (2, 8)
        >>> cell.W.shape, cell.H.shape, cell.H1.shape
        ((3, 24), (8, 16), (8, 8))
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
def MinGRU(
    shape: ShapeLike,
    activation: LayerLike | None = LINEAR,
    init: InitLike = GLOROT,
    init_bias: InitLike = ZERO,
    name: str = "",
) -> Function:
    """The minimal GRU of Feng et al. (2024), `(h, x) -> (1 - z) * h + z * candidate`, for `Recurrence` or `Fold`.

    The gate z and the candidate read only `x`. `x @ W + b` holds them in that order, and z goes through `sigmoid`. `W`
    is `(inputs, 2 * shape)`, and `b` is `(2 * shape,)`.

    `default_options` can set `activation`, `init` and `init_bias`.

    Args:
        shape: The size of the state.
        activation: The function of the candidate.
        init: The first values of `W`: an initializer, a number or an array.
        init_bias: The first values of `b`.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> cell = P.layers.MinGRU(1, init=[[0, 1]])  # The gate is a half, and the candidate is x.
        >>> h = P.layers.Recurrence(cell)(P.sequence.input_variable(1))
        >>> h.eval([[[8], [8], [8]]])[0].tolist()
        [[4.0], [6.0], [7.0]]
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
    shape: ShapeLike,
    cell_shape: ShapeLike | None = None,
    activation: LayerLike | None = _SIGMOID,
    init: InitLike = GLOROT,
    init_bias: InitLike = ZERO,
    enable_self_stabilization: bool = OFF,
    name: str = "",
) -> Function:
    """The plain recurrent step, `(h, x) -> activation(x @ W + h @ H + b)`, for `Recurrence` or `Fold`.

    For an activation of size n, `W` is `(inputs, n)`, `H` is `(shape, n)` and `b` is `(n,)`. `RNNUnit` is another name
    for this layer.

    `default_options` can set `activation`, `init`, `init_bias` and `enable_self_stabilization`.

    Args:
        shape: The size of the state, and of the activation unless `cell_shape` is given.
        cell_shape: The size of the activation. With it, `P` of shape `(n, shape)` projects that to the state.
        activation: A function such as `tanh` or `relu`.
        init: The first values of the weights: an initializer or a number.
        init_bias: The first values of `b`.
        enable_self_stabilization: Whether a state is multiplied by a learned number, as in `Stabilizer`, before it
            meets its weights.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> cell = P.layers.RNNStep(1, activation=P.relu, init=1)
        >>> h = P.layers.Recurrence(cell)(P.sequence.input_variable(1))
        >>> h.eval([[[2], [-5], [3]]])[0].tolist()
        [[2.0], [0.0], [3.0]]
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
