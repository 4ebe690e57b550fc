"""CNTK's module of this name."""

from plait.layers.sequence import *
from plait.layers.sequence import __all__ as __all__

# isort: split
from cntk.ops.sequence import *
