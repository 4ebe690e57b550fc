"""CNTK's module of this name."""

from plait.logging import *
from plait.logging import __all__ as __all__

# isort: split
import cntk.logging.graph as graph
import cntk.logging.progress_print as progress_print
