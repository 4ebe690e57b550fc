"""Letting `copy.deepcopy` and `pickle` take a graph of any depth.

Both recurse along references, and stop at what they have met before. So the first node that they meet hands them all
that it reaches as empty objects, and only then each one's attributes. Every object still passes through their memo, and
so keeps its identity in whatever else is copied along with the graph.
"""

from __future__ import annotations

import re
import threading
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from plait._src.engine.ir.traversal import postorder
from plait._src.model.graph.variable import Variable, reserve_uids

_Reduced = tuple[Callable[..., Any], tuple[Any, ...]]
_thread = threading.local()


class CopiedFlat:
    """The base class of nodes."""

    uid: str
    inputs: list[Variable]
    outputs: list[Variable]

    def neighbours(self) -> Iterable[CopiedFlat]:
        """The nodes that it refers to, by itself or through its variables."""
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return _empty, (type(self),), (_Copy.current(), _Graph(self))

    def __setstate__(self, state: object) -> None:
        """Rebuilding the state has filled the node in."""


class _Copy:
    """The nodes that one copier has been handed, so that many variables of a graph cost no more than one.

    `__reduce__` is not told who asks. But a copier asks each object once, and keeps it alive until it has finished.
    """

    def __init__(self) -> None:
        self.nodes: set[CopiedFlat] = set()
        self._has_copier = False
        _thread.copy = weakref.ref(self)

    @staticmethod
    def current() -> _Copy:
        latest: _Copy | None = _thread.copy() if hasattr(_thread, "copy") else None
        return latest or _Copy()

    def __reduce__(self) -> _Reduced:
        if self._has_copier:  # This is another one, which has been handed nothing yet.
            return _nothing, (_Copy(),)
        self._has_copier = True
        return _nothing, ()


@dataclass
class _Graph:
    """All that a node reaches, and that the copier has not been handed."""

    root: CopiedFlat

    def __reduce__(self) -> _Reduced:
        handed = _Copy.current().nodes
        if self.root in handed:
            return _nothing, ()
        nodes = postorder([self.root], lambda node: [x for x in node.neighbours() if x not in handed])
        handed.update(nodes)
        variables = _aliases_last(x for node in nodes for x in (*node.inputs, *node.outputs))
        # Another process counts its own identifiers, and axes are named after them.
        uids = [*(node.uid for node in nodes), *(x.uid for x in variables)]
        reservation = _Deferred(reserve_uids, max(map(_number_in, uids)))
        fillings = [_Deferred(_fill, node, vars(node)) for node in nodes]
        return _nothing, (reservation, nodes, variables, fillings)


class _Deferred:
    """Rebuilding it calls a function, on copies of the arguments."""

    def __init__(self, function: Callable[..., None], *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> _Reduced:
        return self._reduced


def _aliases_last(variables: Iterable[Variable]) -> list[Variable]:
    """Each after the one that it stands for, since a value may pass unchanged through any number of blocks."""
    listed = dict.fromkeys(variables)
    return postorder(listed, lambda x: [x._alias] if x._alias in listed else [])


def _number_in(uid: str) -> int:
    found = re.search(r"\d{1,9}$", uid)
    return int(found[0]) if found else 0


def _empty(kind: type[CopiedFlat]) -> CopiedFlat:
    return object.__new__(kind)


def _fill(node: CopiedFlat, attributes: dict[str, Any]) -> None:
    if not vars(node):  # A memo that the user gave may have had the original in place of a copy.
        vars(node).update(attributes)


def _nothing(*_: object) -> None:
    """Its arguments were there to be copied."""
