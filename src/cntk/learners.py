"""CNTK's module of this name."""

from plait.learners import *
from plait.learners import __all__ as __all__
