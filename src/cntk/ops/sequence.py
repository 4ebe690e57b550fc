"""CNTK's module of this name."""

import numpy as np

from cntk.axis import Axis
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
