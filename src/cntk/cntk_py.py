"""CNTK's module of this name."""

from plait.cntk_py import *
from plait.cntk_py import __all__ as __all__
