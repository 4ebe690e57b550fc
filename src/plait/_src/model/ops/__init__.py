"""The operations that networks are written in."""

# ruff: noqa: F403
from plait._src.model.ops import (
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
    shapes,
    slicing,
    softmaxes,
    spatial,
    stochastic,
)
from plait._src.model.ops import sequence as sequence
from plait._src.model.ops.activations import *
from plait._src.model.ops.arithmetic import *
from plait._src.model.ops.comparisons import *
from plait._src.model.ops.copies import *
from plait._src.model.ops.functions import *
from plait._src.model.ops.indexing import *
from plait._src.model.ops.leaves import *
from plait._src.model.ops.products import *
from plait._src.model.ops.recurrent import *
from plait._src.model.ops.reductions import *
from plait._src.model.ops.shapes import *
from plait._src.model.ops.slicing import *
from plait._src.model.ops.softmaxes import *
from plait._src.model.ops.spatial import *
from plait._src.model.ops.stochastic import *

__all__: list[str] = []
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
