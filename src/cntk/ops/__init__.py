"""CNTK's module of this name."""

from plait.ops import *
from plait.ops import __all__ as __all__

# isort: split
import cntk.ops.functions as functions
import cntk.ops.sequence as sequence
