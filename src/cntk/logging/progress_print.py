"""CNTK's module of this name."""

import sys
import time

from cntk import core
from cntk.device import cpu
from plait._src.training.progress.printer import (
    ProgressPrinter,
    TrainingSummaryProgressCallback,
    log_number_of_parameters,
)
from plait._src.training.progress.tensorboard import TensorBoardProgressWriter
