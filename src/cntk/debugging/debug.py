"""CNTK's module of this name."""

from plait.debugging.debug import *
from plait.debugging.debug import __all__ as __all__
