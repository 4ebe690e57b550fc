"""CNTK's module of this name."""

from plait.io import *
from plait.io import __all__ as __all__

# isort: split
import cntk.io.transforms as transforms
