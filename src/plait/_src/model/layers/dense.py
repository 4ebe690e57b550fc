"""Layers that multiply by a matrix, or act on each element."""

from __future__ import annotations

from typing import Any

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError
from plait._src.engine.runtime.batches import Dims
from plait._src.engine.runtime.foreign import dense_array
from plait._src.model.graph.defaults import get_default_override
from plait._src.model.graph.dimensions import INFERRED, as_dims
from plait._src.model.graph.function import Function, apply
from plait._src.model.graph.initializers import initializer_with_rank
from plait._src.model.graph.variable import Constant, Parameter
from plait._src.model.layers.constructors import GLOROT, ON, ZERO, constructor
from plait._src.model.layers.wiring import LINEAR, activate, block, define
from plait._src.model.ops import alias, dropout, times
from plait._src.model.ops.embedding import Embed


@constructor
def Dense(
    shape: Any,
    activation: Any = LINEAR,
    init: Any = GLOROT,
    input_rank: int | None = None,
    map_rank: int | None = None,
    bias: bool = ON,
    init_bias: Any = ZERO,
    name: str = "",
) -> Function:
    """A fully connected layer, `activation(x @ W + b)`, with an output of `shape`.

    It takes in all static axes of `x`, or only the last `input_rank`, or all but the first `map_rank`.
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
    shape: Any = None, init: Any = GLOROT, weights: Any = None, name: str = "", *, num_ids: int | None = None
) -> Function:
    """The rows of a table `E` that integer ids select, or one-hot vectors, which may be sparse.

    Give `shape`, the shape of a row, to learn the table, or `weights` to keep it fixed. For ids, a learned table
    needs `num_ids`, its number of rows. One id, of shape () or (1,), gives one row, and several give a row each.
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
def Activation(activation: Any = LINEAR, name: str = "") -> Function:
    """A layer that applies `activation`."""
    return block("Activation", name, lambda x: activate(activation, x))


@constructor
def Dropout(
    dropout_rate: float | None = None, keep_prob: float | None = None, seed: int | None = None, name: str = ""
) -> Function:
    """In training, zero each element with probability `dropout_rate` (or `1 - keep_prob`) and scale up the rest."""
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
    """Name the value that passes through, so that `model.<name>` finds it."""
    return define(lambda x: alias(x, name=name), ["x"])
