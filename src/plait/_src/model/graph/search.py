"""Finding operations and variables in a graph."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from typing import Any

from plait._src.base.errors import ArgumentError, GraphError, entry_point
from plait._src.model.graph.node import Block, Node
from plait._src.model.graph.operators import Operators
from plait._src.model.graph.variable import Variable


@entry_point
def depth_first_search(root: Any, visitor: Callable[[Any], Any], depth: int = 0) -> list[Any]:
    """The operations and leaves for which `visitor` is true, outputs first.

    `depth` is how many levels of blocks to look into; -1 means all. Looking into a block also uses up a level for
    what feeds it, so at depth 1 only the last layer of a stack is opened.
    """
    if not isinstance(root, Operators):
        raise ArgumentError(f"a search starts from a function or a variable, not from {root!r}")
    start: Node | Variable = root if isinstance(root, Variable) else root._node
    pending: deque[tuple[Node | Variable, float]] = deque([(start, math.inf if depth == -1 else depth)])
    seen: set[Node | Variable] = set()
    found = []
    while pending:
        item, levels = pending.popleft()
        if isinstance(item, Variable) and item._node is not None:
            item = item._node
        if item in seen:
            continue
        seen.add(item)
        if isinstance(item, Node):
            if isinstance(block := item.operation, Block) and levels > 0:
                seen.update(block.placeholders)
                pending.extend((argument, levels - 1) for _, argument in item.bindings)
                pending.append((block.body, levels - 1))
            else:
                pending.extendleft((x, levels) for x in reversed(item.inputs))
        if visitor(public := item.function if isinstance(item, Node) else item):
            found.append(public)
    return found


@entry_point
def find_all_with_name(node: Any, node_name: str, depth: int = 0) -> list[Any]:
    """Every operation and leaf with this name. `depth` is how many levels of blocks to look into; -1 means all."""
    return depth_first_search(node, lambda x: x.name == node_name, depth)


@entry_point
def find_by_name(node: Any, node_name: str, depth: int = 0) -> Any:
    """The one operation or leaf with this name, or None."""
    if not isinstance(node_name, str):
        raise ArgumentError(f"a name must be a string, not {node_name!r}")
    if len(found := find_all_with_name(node, node_name, depth)) > 1:
        places = [x._location if isinstance(x, Variable) else x._node.location for x in found[:4]]
        raise GraphError(
            f"{len(found)} parts of this function are named {node_name!r}",
            notes=[f"one was made at {place}" for place in places],
            hint="Use find_all_with_name, or name the layers and go through them, as in model.hidden.W.",
        )
    return found[0] if found else None


@entry_point
def find_by_uid(node: Any, node_uid: str, depth: int = 0) -> Any:
    """The operation or leaf with this identifier, or None."""
    if not isinstance(node_uid, str):
        raise ArgumentError(f"a uid must be a string, not {node_uid!r}")
    return next(iter(depth_first_search(node, lambda x: x.uid == node_uid, depth)), None)
