"""CNTK's module of this name."""

from plait.metrics import *
from plait.metrics import __all__ as __all__
