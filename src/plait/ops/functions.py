"""Functions, blocks and user-defined operations."""

from plait.graph.cloning import CloneMethod
from plait.graph.function import Function

__all__ = ["CloneMethod", "Function"]
