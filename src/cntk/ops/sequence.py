"""CNTK's module of this name."""

from plait.ops.sequence import *
from plait.ops.sequence import __all__ as __all__
