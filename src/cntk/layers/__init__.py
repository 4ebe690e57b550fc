"""CNTK's module of this name."""

from plait import layers as _ours
from plait.layers import *

# isort: split
import cntk.layers.blocks as blocks
import cntk.layers.higher_order_layers as higher_order_layers
import cntk.layers.layers as layers
import cntk.layers.models as models
import cntk.layers.sequence as sequence
import cntk.layers.typing as typing
from cntk.layers.typing import *
from cntk.ops import batch_normalization as batch_normalization
from cntk.ops import convolution as convolution
from cntk.ops import pooling as pooling
from cntk.ops import softplus as softplus
from cntk.ops import sqrt as sqrt
from cntk.ops import unpooling as unpooling

# What Plait has gained since stays out, so that `from cntk.layers import *` hides none of a script's own layers.
__all__ = sorted(set(_ours.__all__) - {"CRF", "DeltaNet", "MinGRU", "SelectiveScan"})  # noqa: PLE0605
del CRF, DeltaNet, MinGRU, SelectiveScan  # noqa: F821
