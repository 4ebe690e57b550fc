"""The rules that lower PyTorch's operators, by the operators' names. PyTorch decomposes all others into these.

Each names a function of `tensor`, with PyTorch's conventions for types, axes, ties and kinks, and refuses to work
across the batch. Some operators that have a decomposition are here all the same, because its derivative differs from
theirs at such points.
"""

from plait._src.torch.operators import elementwise, indexing, linalg, products, reductions, shapes, sources
from plait._src.torch.operators.site import Rule

RULES: dict[str, Rule] = {
    **elementwise.RULES,
    **indexing.RULES,
    **linalg.RULES,
    **products.RULES,
    **reductions.RULES,
    **shapes.RULES,
    **sources.RULES,
}

SIZED_BY_RESULT = {*shapes.SIZED_BY_RESULT, *sources.SIZED_BY_RESULT, *reductions.SIZED_BY_RESULT}
"""The operators whose arguments may hold the size of the batch."""
