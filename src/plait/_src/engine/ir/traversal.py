"""Graph walks. All are iterative and allow for cycles, so no network is too deep for them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

Vertex = TypeVar("Vertex", bound=Hashable)


def postorder(roots: Iterable[Vertex], edges: Callable[[Vertex], Iterable[Vertex]]) -> list[Vertex]:
    """Everything reachable from `roots`, each vertex after those it points to unless a cycle prevents it."""
    order: list[Vertex] = []
    seen: set[Vertex] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(edges(root)))]
        while stack:
            vertex, others = stack[-1]
            for other in others:
                if other not in seen:
                    seen.add(other)
                    stack.append((other, iter(edges(other))))
                    break
            else:
                stack.pop()
                order.append(vertex)
    return order


def components(roots: Iterable[Vertex], edges: Callable[[Vertex], Iterable[Vertex]]) -> list[list[Vertex]]:
    """The strongly connected components reachable from `roots`, each after those it points to (Tarjan)."""
    found: list[list[Vertex]] = []
    number: dict[Vertex, int] = {}
    lowest: dict[Vertex, int] = {}  # Holds exactly the vertices whose component is still open.
    open_vertices: list[Vertex] = []
    stack: list[tuple[Vertex, Iterator[Vertex], int]] = []

    def enter(vertex: Vertex) -> None:
        number[vertex] = len(number)
        lowest[vertex] = number[vertex]
        stack.append((vertex, iter(edges(vertex)), len(open_vertices)))
        open_vertices.append(vertex)

    for root in roots:
        if root not in number:
            enter(root)
        while stack:
            vertex, others, open_before = stack[-1]
            for other in others:
                if other not in number:
                    enter(other)
                    break
                if other in lowest:
                    lowest[vertex] = min(lowest[vertex], number[other])
            else:
                stack.pop()
                if lowest[vertex] == number[vertex]:
                    members = open_vertices[open_before:]
                    del open_vertices[open_before:]
                    for member in members:
                        del lowest[member]
                    found.append(members[::-1])
                else:
                    parent, _, _ = stack[-1]
                    lowest[parent] = min(lowest[parent], lowest[vertex])
    return found


def is_cycle(component: list[Vertex], edges: Callable[[Vertex], Iterable[Vertex]]) -> bool:
    """Whether a component has several vertices, or one that points to itself."""
    first = component[0]
    return len(component) > 1 or first in edges(first)
