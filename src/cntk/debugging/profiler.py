"""CNTK's module of this name."""

from plait.debugging.profiler import *
from plait.debugging.profiler import __all__ as __all__
