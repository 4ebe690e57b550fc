"""CNTK's module of this name."""

from plait.initializer import *
from plait.initializer import __all__ as __all__
