"""CNTK's module of this name."""

from plait.train.trainer import *
from plait.train.trainer import __all__ as __all__
