"""The operations that networks are written in."""

# ruff: noqa: F403
from plait._src.model import ops as _ops
from plait._src.model.ops import *
from plait.ops import functions, sequence

__all__ = ["functions", "sequence"]
__all__ += _ops.__all__
