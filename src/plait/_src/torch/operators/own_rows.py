"""The range in `x[torch.arange(x.size(0)), index]`, through which each sequence names its own row.

For a batch of one that range is a 0. So it is right as an index along a batch axis, and wrong everywhere else.
"""

from __future__ import annotations

from typing import Any

from torch import fx

from plait._src.torch.operators.site import operator_of, spelled

_VIEWS = ("alias", "clone", "expand", "slice", "unsqueeze", "view")
_INDEXING = ("index", "index_put")
_READING_NO_DATA = ("sym_size", "_assert_tensor_metadata")


def counts_sequences(node: fx.Node) -> bool:
    """Whether this is `torch.arange(batch)`, or a view of it."""
    source: Any = node
    while operator_of(source) in _VIEWS:
        source = source.args[0]
    bounds = [spelled(x.meta["val"] if isinstance(x, fx.Node) else x) for x in source.args]
    return operator_of(source) == "arange" and bounds in (["batch"], ["0", "batch"], ["0", "batch", "1"])


def names_own_rows(node: fx.Node) -> bool:
    """Whether this counts the sequences, and serves only as an index along batch axes."""
    return counts_sequences(node) and all(_is_safe_use(node, user) for user in node.users)


def _is_safe_use(node: fx.Node, user: fx.Node) -> bool:
    if operator_of(user) in _VIEWS:
        return names_own_rows(user)
    if operator_of(user) not in _INDEXING:
        return operator_of(user) in _READING_NO_DATA
    arguments: Any = user.args
    x, indices, *others = arguments
    sizes = [size for size, index in zip(x.meta["val"].shape, indices, strict=False) if index is node]
    return node not in (x, *others) and all(spelled(size) == "batch" for size in sizes)
