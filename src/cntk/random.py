"""CNTK's module of this name."""

from plait._src.cntk.dialect.draws import bernoulli, gumbel, normal, uniform
from plait.random import bernoulli_like, gumbel_like, normal_like, uniform_like

__all__ = ["bernoulli", "bernoulli_like", "gumbel", "gumbel_like", "normal", "normal_like", "uniform", "uniform_like"]
