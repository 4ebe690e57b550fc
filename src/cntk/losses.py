"""CNTK's module of this name."""

from plait.losses import *
from plait.losses import __all__ as __all__
