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
from plait.ops.convolutions import convolution
from plait.ops.leaves import as_block, combine, constant, input_variable, parameter, placeholder
from plait.ops.products import times
from plait.ops.reductions import hardmax, reduce_max, reduce_mean, reduce_sum, softmax
from plait.ops.shapes import reshape, slice, splice
from plait.ops.stochastic import dropout

__all__ = [
    "abs",
    "as_block",
    "combine",
    "constant",
    "convolution",
    "dropout",
    "element_divide",
    "element_times",
    "exp",
    "hardmax",
    "input_variable",
    "log",
    "minus",
    "negate",
    "parameter",
    "placeholder",
    "plus",
    "pow",
    "reciprocal",
    "reduce_max",
    "reduce_mean",
    "reduce_sum",
    "relu",
    "reshape",
    "sequence",
    "sigmoid",
    "slice",
    "softmax",
    "splice",
    "sqrt",
    "tanh",
    "times",
]
