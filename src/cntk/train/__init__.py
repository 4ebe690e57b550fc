"""CNTK's module of this name."""

from plait.train import *
from plait.train import __all__ as __all__

# isort: split
import cntk.train.distributed as distributed
import cntk.train.trainer as trainer
import cntk.train.training_session

# Importing the module of this name has hidden the function.
from plait.train import training_session
