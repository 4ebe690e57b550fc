"""Operations along a sequence axis."""

from plait._src.model.ops.sequence.broadcasts import broadcast_as
from plait._src.model.ops.sequence.delays import delay, future_value, is_first, is_last, past_value
from plait._src.model.ops.sequence.inputs import input, input_variable
from plait._src.model.ops.sequence.padding import unpack
from plait._src.model.ops.sequence.reductions import reduce_max, reduce_sum, softmax
from plait._src.model.ops.sequence.selecting import gather, scatter, where
from plait._src.model.ops.sequence.slicing import first, last, slice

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
