"""Converting the operations of a model.

`convert` makes a copy in which the operations that you choose are replaced. `convert_optimized_rnnstack` uses it to
rewrite CNTK's cuDNN stacks as ordinary layers.
"""

from plait._src.cntk.converter import convert
from plait._src.cntk.stack_converter import convert_optimized_rnnstack

__all__ = ["convert", "convert_optimized_rnnstack"]
