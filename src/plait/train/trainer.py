"""`Trainer`: a model, its loss and its learners."""

from plait._src.training.trainer import Trainer

__all__ = ["Trainer"]
