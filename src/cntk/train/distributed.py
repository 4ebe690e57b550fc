"""CNTK's module of this name."""

from plait.train.distributed import *
from plait.train.distributed import __all__ as __all__
