"""Operations along a sequence axis.

A sequence is a run of frames of one shape, and those of a batch may differ in length without any padding. These
operations declare sequences, read earlier and later frames, choose frames, and combine all the frames of each sequence.
Two values can be paired frame by frame only if they are on the same sequence axis.
"""

from plait._src.model.ops.sequence import (
    broadcast_as,
    delay,
    first,
    future_value,
    gather,
    input,
    input_variable,
    is_first,
    is_last,
    last,
    past_value,
    reduce_max,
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
