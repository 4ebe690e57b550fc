"""The commands that stand in for Kaldi's nnet3 programs."""

from plait._src.cli.nnet3.computing import compute, xvector_compute
from plait._src.cli.nnet3.models import am_copy, copy, info, init
from plait._src.cli.nnet3.training import train

__all__ = ["am_copy", "compute", "copy", "info", "init", "train", "xvector_compute"]
