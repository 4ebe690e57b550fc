"""CNTK's module of this name."""

from plait.axis import *
from plait.axis import __all__ as __all__
