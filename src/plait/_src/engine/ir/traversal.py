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
            for other in stack[-1][1]:
                if other not in seen:
                    seen.add(other)
                    stack.append((other, iter(edges(other))))
                    break
            else:
                order.append(stack.pop()[0])
    return order


def components(roots: Iterable[Vertex], edges: Callable[[Vertex], Iterable[Vertex]]) -> list[list[Vertex]]:
    """The strongly connected components reachable from `roots`, each after those it points to (Tarjan)."""
    found: list[list[Vertex]] = []
    number: dict[Vertex, int] = {}
    lowest: dict[Vertex, int] = {}  # Holds exactly the vertices whose component is still open.
    open_vertices: list[Vertex] = []
    stack: list[tuple[Vertex, Iterator[Vertex], int]] = []

    def enter(vertex: Vertex) -> None:
        number[vertex] = lowest[vertex] = len(number)
        stack.append((vertex, iter(edges(vertex)), len(open_vertices)))
        open_vertices.append(vertex)

    for root in roots:
        if root not in number:
            enter(root)
        while stack:
            vertex, others, height = stack[-1]
            for other in others:
                if other not in number:
                    enter(other)
                    break
                if other in lowest:
                    lowest[vertex] = min(lowest[vertex], number[other])
            else:
                stack.pop()
                if lowest[vertex] == number[vertex]:
                    found.append(open_vertices[height:][::-1])
                    del open_vertices[height:]
                    for member in found[-1]:
                        del lowest[member]
                else:
                    lowest[stack[-1][0]] = min(lowest[stack[-1][0]], lowest[vertex])
    return found


def is_cycle(component: list[Vertex], edges: Callable[[Vertex], Iterable[Vertex]]) -> bool:
    return len(component) > 1 or any(other is component[0] or other == component[0] for other in edges(component[0]))
