"""Converting the operations of a model."""

from plait._src.cntk.converter import convert
from plait._src.cntk.stack_converter import convert_optimized_rnnstack

__all__ = ["convert", "convert_optimized_rnnstack"]
