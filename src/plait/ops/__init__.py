"""The operations that networks are written in.

Each returns a `Function`, a node of a graph, which computes nothing until it is evaluated. An operand may be a
variable, a function with one output, or a number or an array, which becomes a constant. An operation works on one
sample or frame, so its shapes and axes never include the batch or a sequence. `name` names the result, and
`model.<name>` then finds it.
"""

# ruff: noqa: F403
from typing import TYPE_CHECKING

from plait._src.model import ops as _ops
from plait._src.model.ops import *
from plait._src.model.ops.public import OPERATIONS as _OPERATIONS
from plait.ops import functions, sequence

if TYPE_CHECKING:
    from collections.abc import Callable

    def __getattr__(name: str) -> Callable[..., _ops.Function]: ...


# Those of the tensor library, which says itself which are public.
globals().update(_OPERATIONS)
__all__ = ["functions", "sequence"]
__all__ += _ops.__all__
__all__ += list(_OPERATIONS)
