"""The operations that networks are written in."""

from plait.ops import sequence
from plait.ops.arithmetic import (
    abs,
    element_divide,
    element_times,
    exp,
    log,
    minus,
    negate,
    plus,
    pow,
    reciprocal,
    relu,
    sigmoid,
    sqrt,
    tanh,
)
from plait.ops.functions import *
from plait.ops.recurrent import *
from plait.ops.spatial import *
from plait.ops.leaves import *
from plait.ops.products import times
from plait.ops.reductions import hardmax, reduce_max, reduce_mean, reduce_sum, softmax
from plait.ops.shapes import reshape, slice, splice
from plait.ops.stochastic import dropout
