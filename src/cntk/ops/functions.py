"""CNTK's module of this name."""

from plait.ops.functions import *
from plait.ops.functions import __all__ as __all__
