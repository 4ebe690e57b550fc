"""CNTK's module of this name."""

from plait.layers.sequence import *
from plait.layers.sequence import __all__ as __all__
from plait.ops.sequence import *
