"""Kaldi's nnet3 networks: reading, running, differentiating and writing them."""

from plait.kaldi.computation import Computation
from plait.kaldi.network import Network, from_config, load

__all__ = ["Computation", "Network", "from_config", "load"]
