"""CNTK's module of this name."""

from plait.debugging import *
from plait.debugging import __all__ as __all__

# isort: split
import cntk.debugging.debug as debug
import cntk.debugging.profiler as profiler
