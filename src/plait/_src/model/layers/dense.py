"""Layers that multiply by a matrix, or act on each element."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError
from plait._src.engine.runtime.batches import Dims
from plait._src.engine.runtime.foreign import dense_array
from plait._src.model.graph.defaults import get_default_override
from plait._src.model.graph.dimensions import INFERRED, ShapeLike, as_dims
from plait._src.model.graph.function import Function, LayerLike, apply
from plait._src.model.graph.initializers import InitLike, initializer_with_rank
from plait._src.model.graph.stored import Constant, Parameter
from plait._src.model.layers.constructors import GLOROT, ON, ZERO, constructor
from plait._src.model.layers.wiring import LINEAR, activate, block, define
from plait._src.model.ops import alias, dropout, times
from plait._src.model.ops.embedding import Embed


@constructor
def Dense(
    shape: ShapeLike,
    activation: LayerLike | None = LINEAR,
    init: InitLike = GLOROT,
    input_rank: int | None = None,
    map_rank: int | None = None,
    bias: bool = ON,
    init_bias: InitLike = ZERO,
    name: str = "",
) -> Function:
    """A fully connected layer: `activation(x @ W + b)`.

    It takes in all static axes of `x`, whose sizes are settled when the layer is first applied. A sequence goes through
    it frame by frame. `W` has the shape `(*inputs, *shape)`, and `b` has `shape`.

    `default_options` can set `activation`, `init`, `bias` and `init_bias`.

    Args:
        shape: The shape of the output, or its size.
        activation: A function such as `relu`, applied last. None applies nothing.
        init: The first values of `W`: an initializer, a number or an array.
        input_rank: Take in only this many last axes of `x`. The others stay, in front of `shape`.
        map_rank: Leave this many first axes of `x` as they are. It cannot go with `input_rank`.
        bias: Whether there is a `b`.
        init_bias: The first values of `b`.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> y = P.layers.Dense(3, P.relu)(P.input_variable(4))
        >>> y.shape, y.W.shape, y.b.shape
        ((3,), (4, 3), (3,))
        >>> P.layers.Dense(3, input_rank=1)(P.input_variable((5, 4))).shape
        (5, 3)
    """
    if input_rank is not None and map_rank is not None:
        raise ArgumentError("Dense takes input_rank or map_rank, not both")
    outputs = as_dims(shape)
    if input_rank is None:
        inputs: Dims = (INFERRED,)
        mapped = whole_number(map_rank or 0, "map_rank of Dense", -1)
    else:
        inputs = (INFERRED,) * whole_number(input_rank, "input_rank of Dense", 0)
        mapped = -1
    weights = Parameter(inputs + outputs, initializer_with_rank(init, output_rank=len(outputs)), name="W")
    offset = Parameter(outputs, init_bias, name="b") if bias else None

    def dense(x: Any) -> Any:
        product = times(x, weights, len(outputs), mapped)
        return activate(activation, product if offset is None else product + offset)

    return block("Dense", name, dense)


@constructor
def Embedding(
    shape: ShapeLike | None = None,
    init: InitLike = GLOROT,
    weights: ArrayLike | None = None,
    name: str = "",
    *,
    num_ids: int | None = None,
) -> Function:
    """The rows of a table `E` that integer ids select, or one-hot vectors, which may be sparse.

    One id, of shape () or (1,), gives one row, and several give a row each. `E` has the shape `(num_ids, *shape)`. It
    is a parameter, or with `weights` a constant.

    `default_options` can set `init`.

    Args:
        shape: The shape of a row, or its size, for a table that is learned.
        init: The first values of a learned table: an initializer, a number or an array.
        weights: A table that stays fixed, in place of `shape` and `init`.
        name: The layer's name, by which `model.<name>` finds it.
        num_ids: The number of rows, which a learned table needs to take ids. One-hot vectors settle it by their size.

    Example:
        >>> word = P.input_variable((), np.int64)
        >>> P.layers.Embedding(8, num_ids=100)(word).E.shape
        (100, 8)
        >>> P.layers.Embedding(weights=[[0, 1], [2, 3], [4, 5]])(word).eval([2, 0]).tolist()
        [[4.0, 5.0], [0.0, 1.0]]
    """
    table: Constant | Parameter
    rows = INFERRED if num_ids is None else whole_number(num_ids, "num_ids", 1)
    if weights is None:
        if shape is None:
            raise ArgumentError("Embedding needs a shape, or fixed weights")
        row = as_dims(shape)
        table = Parameter((rows, *row), initializer_with_rank(init, output_rank=len(row)), name="E")
    elif shape is not None or init is not get_default_override(Embedding, init=GLOROT):
        raise ArgumentError(
            "an Embedding with fixed weights takes neither shape nor init",
            hint="To start from these weights and train them, write Embedding(shape, init=weights).",
        )
    else:
        table = Constant(dense_array(weights), name="E")
    if num_ids is not None and table.shape[:1] != (rows,):
        raise ArgumentError(f"Embedding is given num_ids={rows}, and weights of shape {table.shape}")
    embed = Embed(len(table.shape) - 1, counts_ids=num_ids is not None)
    return block("Embedding", name, lambda x: apply(embed, x, table))


@constructor
def Activation(activation: LayerLike | None = LINEAR, name: str = "") -> Function:
    """A layer that applies `activation`, a function such as `relu`, and has no parameters of its own.

    `default_options` can set `activation`.

    Example:
        >>> P.layers.Activation(P.relu)(P.input_variable(2)).eval([[-1, 2]]).tolist()
        [[0.0, 2.0]]
    """
    return block("Activation", name, lambda x: activate(activation, x))


@constructor
def Dropout(
    dropout_rate: float | None = None, keep_prob: float | None = None, seed: int | None = None, name: str = ""
) -> Function:
    """In training, zero elements at random, and divide the rest by the probability of keeping one.

    Every element of every frame is drawn by itself. Outside training, as in `eval`, the layer passes its input on.

    Args:
        dropout_rate: The probability that an element becomes 0, which must be below 1.
        keep_prob: The probability that an element stays. Give this or `dropout_rate`.
        seed: Fixes the series of draws. None takes the process's next seed.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> y = P.layers.Dropout(0.5)(P.input_variable(100))
        >>> np.unique(y.eval(np.ones((1, 100)))).tolist()
        [1.0]
        >>> _, training = y.forward(np.ones((1, 100)), keep_for_backward=[y])
        >>> np.unique(training[y.output]).tolist()
        [0.0, 2.0]
    """
    if keep_prob is not None and dropout_rate is None:
        if not 0 < keep_prob <= 1:
            raise ArgumentError(f"keep_prob of Dropout must be above 0 and at most 1, not {keep_prob}")
        rate = 1 - keep_prob
    elif dropout_rate is not None and keep_prob is None:
        rate = dropout_rate
    else:
        raise ArgumentError("Dropout needs exactly one of dropout_rate and keep_prob")
    return block("Dropout", name, lambda x: dropout(x, rate, seed))


@constructor
def Label(name: str) -> Function:
    """A layer that gives `name` to the value that passes through, so that `model.<name>` finds it.

    Example:
        >>> from plait.layers import Dense, Label, Sequential
        >>> model = Sequential([Dense(5), Label("hidden"), Dense(2)])(P.input_variable(3))
        >>> model.hidden.shape
        (5,)
    """
    return define(lambda x: alias(x, name=name), ["x"])
