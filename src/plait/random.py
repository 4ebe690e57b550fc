"""Random tensors, as operations in a graph.

Each call draws anew, in training and in evaluation alike, and a seed fixes the whole series. A function that takes a
shape makes one draw for the whole minibatch. Its relative with `_like` makes one for each sample and frame of an
operand. No gradient flows through a draw.
"""

from plait._src.model.ops.random import (
    bernoulli,
    bernoulli_like,
    categorical,
    gumbel,
    gumbel_like,
    normal,
    normal_like,
    uniform,
    uniform_like,
)

__all__ = [
    "bernoulli",
    "bernoulli_like",
    "categorical",
    "gumbel",
    "gumbel_like",
    "normal",
    "normal_like",
    "uniform",
    "uniform_like",
]
