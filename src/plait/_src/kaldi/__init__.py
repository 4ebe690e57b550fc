"""Kaldi's nnet3 networks: reading, running, differentiating and writing them."""

from plait._src.kaldi.computation import Computation
from plait._src.kaldi.denominators import load_denominator
from plait._src.kaldi.network import Network, from_config, load

__all__ = ["Computation", "Network", "from_config", "load", "load_denominator"]
