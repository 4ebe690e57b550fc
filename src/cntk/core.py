"""CNTK's module of this name."""

from plait.core import *
from plait.core import __all__ as __all__
