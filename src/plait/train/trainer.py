"""`Trainer`: a model, its loss and its learners.

It is the same class as `plait.Trainer`, at the place from which CNTK's scripts import it.
"""

from plait._src.training.trainer import Trainer

__all__ = ["Trainer"]
