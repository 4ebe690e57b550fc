"""CNTK's module of this name."""

from plait.logging.graph import *
from plait.logging.graph import __all__ as __all__
