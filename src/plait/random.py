"""Random tensors. Each call draws anew, in training and in evaluation alike, and a seed fixes the whole series."""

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
