"""CNTK's module of this name."""

from plait.misc import *
from plait.misc import __all__ as __all__

# isort: split
import cntk.misc.converter as converter
import cntk.misc.optimized_rnnstack_converter as optimized_rnnstack_converter
