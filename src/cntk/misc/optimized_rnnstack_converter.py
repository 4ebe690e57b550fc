"""CNTK's module of this name."""

from plait._src.cntk.stack_converter import convert_optimized_rnnstack
