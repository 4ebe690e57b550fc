"""Finding operations and variables in a graph."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from plait._src.base.errors import ArgumentError, GraphError, entry_point
from plait._src.model.graph.node import Block, Node
from plait._src.model.graph.operators import Operators
from plait._src.model.graph.variable import Variable

if TYPE_CHECKING:
    from plait._src.model.graph.function import Function


@entry_point
def depth_first_search(root: Function | Variable, visitor: Callable[[Any], Any], depth: int = 0) -> list[Any]:
    """The operations and leaves of a graph for which `visitor` is true, outputs first.

    Args:
        root: The function or variable to start from.
        visitor: Called once for each operation, as a `Function`, and for each input, placeholder, parameter and
            constant, as a `Variable`.
        depth: How many levels of blocks, such as layers, to look into; -1 means all. Looking into a block also uses up
            a level for what feeds it, so at depth 1 only the last layer of a stack is opened.

    Example:
        >>> y = P.exp(P.tanh(P.input_variable(2)))
        >>> [x.op_name for x in P.logging.depth_first_search(y, lambda x: isinstance(x, P.Function))]
        ['Exp', 'Tanh']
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
def find_all_with_name(node: Function | Variable, node_name: str, depth: int = 0) -> list[Function | Variable]:
    """Every operation and leaf of a graph that is named `node_name`, outputs first.

    Args:
        node: The function or variable to start from.
        node_name: The name to look for.
        depth: How many levels of blocks, such as layers, to look into; -1 means all.

    Example:
        >>> y = P.layers.Dense(1)(P.layers.Dense(3)(P.input_variable(2)))
        >>> [W.shape for W in P.logging.find_all_with_name(y, "W")]
        [(3, 1), (2, 3)]
    """
    return depth_first_search(node, lambda x: x.name == node_name, depth)


@entry_point
def find_by_name(node: Function | Variable, node_name: str, depth: int = 0) -> Function | Variable | None:
    """The one operation or leaf of a graph that is named `node_name`, or None.

    Args:
        node: The function or variable to start from.
        node_name: The name to look for.
        depth: How many levels of blocks, such as layers, to look into; -1 means all.

    Raises:
        GraphError: If several parts have the name.

    Example:
        >>> y = P.exp(P.layers.Dense(3, name="hidden")(P.input_variable(2)))
        >>> P.logging.find_by_name(y, "hidden").shape
        (3,)
    """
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
def find_by_uid(node: Function | Variable, node_uid: str, depth: int = 0) -> Function | Variable | None:
    """The operation or leaf of a graph whose `uid` is `node_uid`, or None.

    Args:
        node: The function or variable to start from.
        node_uid: The identifier to look for, as `plot` and `dump_function` show it.
        depth: How many levels of blocks, such as layers, to look into; -1 means all.

    Example:
        >>> x = P.input_variable(2)
        >>> P.logging.find_by_uid(P.exp(x), x.uid) is x
        True
    """
    if not isinstance(node_uid, str):
        raise ArgumentError(f"a uid must be a string, not {node_uid!r}")
    return next(iter(depth_first_search(node, lambda x: x.uid == node_uid, depth)), None)
