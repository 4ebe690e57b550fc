"""Kaldi's nnet3 networks: reading, running, differentiating and writing them."""

from plait._src.kaldi import Computation, Network, from_config, load, load_denominator

__all__ = ["Computation", "Network", "from_config", "load", "load_denominator"]
