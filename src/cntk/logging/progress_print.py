"""CNTK's module of this name."""

from plait._src.training.progress.printer import (
    ProgressPrinter,
    TrainingSummaryProgressCallback,
    log_number_of_parameters,
)
from plait._src.training.progress.tensorboard import TensorBoardProgressWriter

__all__ = [
    "ProgressPrinter",
    "TensorBoardProgressWriter",
    "TrainingSummaryProgressCallback",
    "log_number_of_parameters",
]
