"""CNTK's module of this name."""

from plait.device import *
from plait.device import __all__ as __all__
