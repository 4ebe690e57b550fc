"""The rules that lower PyTorch's operators, by the operators' names. PyTorch decomposes all others into these.

They follow PyTorch's conventions, also for derivatives at ties and kinks. Some operators that have a decomposition
are here all the same, because its derivative differs from theirs at such points.
"""

from plait._src.torch.operators import elementwise, indexing, products, reductions, shapes, sources
from plait._src.torch.operators.site import Rule

RULES: dict[str, Rule] = {
    **elementwise.RULES,
    **indexing.RULES,
    **products.RULES,
    **reductions.RULES,
    **shapes.RULES,
    **sources.RULES,
}

SIZED_BY_RESULT = {*shapes.SIZED_BY_RESULT, *sources.SIZED_BY_RESULT, *reductions.SIZED_BY_RESULT}
"""The operators whose arguments may hold the size of the batch."""
