"""CNTK's module of this name."""

import sys

from cntk.device import use_default_device
from plait._src.engine.runtime.values import MinibatchData
from plait.train import *

# isort: split
import cntk.train.distributed as distributed
import cntk.train.trainer as trainer
import cntk.train.training_session

# Importing the module of this name has hidden the function.
from plait.train import training_session
