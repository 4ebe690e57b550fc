"""CNTK's module of this name."""

from plait.random import *
from plait.random import __all__ as __all__
