"""Kaldi's nnet3 networks: reading, running, differentiating and writing them.

`load` reads a raw model or a `.mdl`, and `from_config` builds a network from a config. The `Network` computes an
utterance's outputs as `nnet3-compute` does, becomes an ordinary Plait model with `as_function`, and is saved for
Kaldi's decoders. Kaldi need not be installed.
"""

from plait._src.kaldi import Computation, Network, from_config, load, load_denominator

__all__ = ["Computation", "Network", "from_config", "load", "load_denominator"]
