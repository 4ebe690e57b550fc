"""The rules that lower PyTorch's operators, by the operators' names. PyTorch decomposes all others into these.

Each names a function of `tensor`, with PyTorch's conventions for types, axes, ties and kinks, and refuses to work
across the batch where the sequences are rows. An extent may be a size that varies between calls: a rule that then
raises a TypeError is tried again with numbers.
"""

from plait._src.torch.operators import (
    convolution,
    draws,
    elementwise,
    factors,
    indexing,
    linalg,
    ordering,
    pooling,
    products,
    reductions,
    resampling,
    shapes,
    sources,
    special,
)
from plait._src.torch.operators.site import Rule

RULES: dict[str, Rule] = {
    **convolution.RULES,
    **draws.RULES,
    **elementwise.RULES,
    **factors.RULES,
    **indexing.RULES,
    **linalg.RULES,
    **ordering.RULES,
    **pooling.RULES,
    **products.RULES,
    **reductions.RULES,
    **resampling.RULES,
    **shapes.RULES,
    **sources.RULES,
    **special.RULES,
}

TAKING_FORMULAS: set[str] = {
    *draws.TAKING_FORMULAS,
    *factors.TAKING_FORMULAS,
    *linalg.TAKING_FORMULAS,
    *special.TAKING_FORMULAS,
}
"""The operators whose rules give only values. Like decompositions, they take PyTorch's formulas for gradients."""

SIZED_BY_RESULT = {
    *draws.SIZED_BY_RESULT,
    *shapes.SIZED_BY_RESULT,
    *sources.SIZED_BY_RESULT,
    *reductions.SIZED_BY_RESULT,
}
"""The operators whose arguments may hold the size of the batch."""
