"""The operations that networks are written in."""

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
