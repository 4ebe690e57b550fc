"""Finding the nodes that carry a derivative."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.traversal import postorder


def active_nodes(build: Builder, sources: Iterable[int], outputs: Iterable[int]) -> list[int]:
    """The nodes on a differentiable path from a source to an output, operands before their readers."""

    def differentiable_operands(number: int) -> list[int]:
        node = build.nodes[number]
        if node.type.dtype.kind != "f":
            return []
        operands = build.operands(number)
        return [operand for position, operand in enumerate(operands) if node.primitive.is_differentiable(position)]

    upstream = postorder(outputs, differentiable_operands)
    readers: defaultdict[int, list[int]] = defaultdict(list)
    for number in upstream:
        for operand in differentiable_operands(number):
            readers[operand].append(number)
    downstream = set(postorder(sources, readers.__getitem__))
    return [number for number in upstream if number in downstream]
