"""CNTK's module of this name."""

from plait.debugging import *

# isort: split
import cntk.debugging.debug as debug
import cntk.debugging.profiler as profiler
from cntk.debugging.debug import *
