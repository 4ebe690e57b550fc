"""Converting the operations of a model."""

from plait.misc.converter import convert
from plait.misc.optimized_rnnstack_converter import convert_optimized_rnnstack

__all__ = ["convert", "convert_optimized_rnnstack"]
