"""Refusing a cycle that cannot run step by step, in the words of the operation that is to blame.

The engine would refuse it too, but it knows only primitives.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from plait._src.base.errors import GraphError
from plait._src.base.location import Location
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.loops import plan_loop
from plait._src.engine.ir.primitives.custom import CustomDerivative
from plait._src.engine.ir.primitives.rows import shift_of
from plait._src.engine.ir.traversal import components, is_cycle
from plait._src.engine.ir.types import Space
from plait._src.model.graph.describing import titled_with_blocks
from plait._src.model.graph.node import Node

_MOST_LISTED = 4


def check_stepwise(build: Builder, space: Space, makers: Mapping[int, Node], at: Location) -> None:
    """`makers` has the numbers of the values that a cycle of the graph was lowered to, each with its node."""

    def operands(number: int) -> Sequence[int]:
        read = build.operands(number)
        if isinstance(build.nodes[number].primitive, CustomDerivative):
            read = read[:1]
        return [x for x in read if x in makers]

    for members in components(makers, operands):
        if not is_cycle(members, operands):
            continue
        shifts = {x: shift_of(build.nodes[x].primitive) for x in sorted(members)}
        for number, steps in shifts.items():
            value = build.nodes[number]
            if value.type.space != space or not (value.primitive.is_row_local or steps):
                raise _spanning_error(makers[number], at)
        if min(shifts.values()) < 0 < max(shifts.values()):
            reads = [(y, x, steps) for y, steps in shifts.items() for x in operands(y) if x in shifts]
            try:
                plan_loop(members, reads, at)
            except GraphError as error:
                readers = dict.fromkeys(_shift_note(makers[x], steps) for x, steps in shifts.items() if steps)
                error.notes += list(readers)[:_MOST_LISTED]
                raise


def _spanning_error(node: Node, recurrence: Location) -> GraphError:
    return GraphError(
        f"{titled_with_blocks(node)} needs the whole of a sequence or of the batch at once,"
        " so a recurrence cannot apply it to what depends on its state",
        at=node.location,
        notes=[f"the recurrence was made at {recurrence}"] if recurrence != node.location else [],
        hint=node.operation.advice_for_cells,
    )


def _shift_note(node: Node, steps: int) -> str:
    return f"{titled_with_blocks(node)} at {node.location} reads {'an earlier' if steps > 0 else 'a later'} frame"
