"""Training."""

from plait.train.trainer import Trainer

__all__: list[str] = ["Trainer"]
