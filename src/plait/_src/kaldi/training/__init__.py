"""Training as `nnet3-train` does it. Private."""

from plait._src.kaldi.training.trainer import Objective, Options, Trainer

__all__ = ["Objective", "Options", "Trainer"]
