"""CNTK's module of this name."""

from plait.variables import *
from plait.variables import __all__ as __all__
