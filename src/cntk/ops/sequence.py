"""CNTK's module of this name."""

from plait._src.cntk.dialect.sequences import input, input_variable, reduce_max
from plait.ops.sequence import (
    broadcast_as,
    delay,
    first,
    future_value,
    gather,
    is_first,
    is_last,
    last,
    past_value,
    reduce_sum,
    scatter,
    slice,
    softmax,
    unpack,
    where,
)

__all__ = [
    "broadcast_as",
    "delay",
    "first",
    "future_value",
    "gather",
    "input",
    "input_variable",
    "is_first",
    "is_last",
    "last",
    "past_value",
    "reduce_max",
    "reduce_sum",
    "scatter",
    "slice",
    "softmax",
    "unpack",
    "where",
]
