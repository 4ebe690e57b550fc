"""The operations that networks are written in."""

# ruff: noqa: F403
from plait.ops import (
    activations,
    arithmetic,
    comparisons,
    copies,
    functions,
    indexing,
    leaves,
    products,
    recurrent,
    reductions,
    sequence,
    shapes,
    slicing,
    softmaxes,
    spatial,
    stochastic,
)
from plait.ops.activations import *
from plait.ops.arithmetic import *
from plait.ops.comparisons import *
from plait.ops.copies import *
from plait.ops.functions import *
from plait.ops.indexing import *
from plait.ops.leaves import *
from plait.ops.products import *
from plait.ops.recurrent import *
from plait.ops.reductions import *
from plait.ops.shapes import *
from plait.ops.slicing import *
from plait.ops.softmaxes import *
from plait.ops.spatial import *
from plait.ops.stochastic import *

__all__ = ["functions", "sequence"]
__all__ += activations.__all__
__all__ += arithmetic.__all__
__all__ += comparisons.__all__
__all__ += copies.__all__
__all__ += functions.__all__
__all__ += indexing.__all__
__all__ += leaves.__all__
__all__ += products.__all__
__all__ += recurrent.__all__
__all__ += reductions.__all__
__all__ += shapes.__all__
__all__ += slicing.__all__
__all__ += softmaxes.__all__
__all__ += spatial.__all__
__all__ += stochastic.__all__
