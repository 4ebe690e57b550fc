"""The range in `x[torch.arange(x.size(0)), index]`, through which each sequence names its own row.

For a batch of one that range is a 0. So it is right as an index along a batch axis, and wrong everywhere else.
"""

from __future__ import annotations

from typing import Any

from torch import fx

from plait._src.torch.sizes import Sizes
from plait._src.torch.traces import operator_of

_VIEWS = ("expand", "slice", "unsqueeze", "view")
_INDEXING = ("index", "index_put")


def counts_sequences(node: fx.Node, sizes: Sizes) -> bool:
    """Whether this is `torch.arange(batch)`, or a view of it."""
    source: Any = node
    while operator_of(source) in _VIEWS:
        source = source.args[0]
    if operator_of(source) != "arange":
        return False
    bounds = ["batch" if sizes.is_batch(x) else str(x) for x in source.args]
    return bounds in (["batch"], ["0", "batch"], ["0", "batch", "1"])


def names_own_rows(node: fx.Node, sizes: Sizes) -> bool:
    """Whether this counts the sequences, and serves only as an index along batch axes."""
    return counts_sequences(node, sizes) and all(_is_safe_use(node, user, sizes) for user in node.users)


def _is_safe_use(node: fx.Node, user: fx.Node, sizes: Sizes) -> bool:
    if operator_of(user) in _VIEWS:
        return names_own_rows(user, sizes)
    if operator_of(user) not in _INDEXING:
        return False
    arguments: Any = user.args
    x, indices, *others = arguments
    indexed = [size for size, index in zip(x.meta["val"].shape, indices, strict=False) if index is node]
    return node not in (x, *others) and all(map(sizes.is_batch, indexed))
