"""Layers that work along a sequence.

After `from cntk.layers import *`, scripts expect `sequence` to be the operations too, as in `sequence.last(x)`.
"""

from cntk.layers.blocks import *
from cntk.layers.blocks import _get_initial_state_or_default, _inject_name
from cntk.ops import reconcile_dynamic_axes, sequence, splice
from cntk.variables import Record
from plait._src.cntk.internal.layers import traced as _sanitize_function
from plait.layers.sequence import *

_santize_step_function = _sanitize_function  # CNTK's spelling.

# Some operations on sequences have the names of plain ones, which a star import must not replace.
__all__ = [name for name in dir() if not name.startswith("_") and name != "slice"]

from cntk.ops.sequence import *
