"""CNTK's module of this name."""

from plait.io.transforms import *
from plait.io.transforms import __all__ as __all__
