"""CNTK's module of this name."""

import numpy as np

from plait._src.cntk.dialect.draws import bernoulli, gumbel, normal, uniform
from plait.random import bernoulli_like, gumbel_like, normal_like, uniform_like
