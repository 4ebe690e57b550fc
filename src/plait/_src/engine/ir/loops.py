"""Turning a cycle into a loop: a direction, and a lag for each member, that put every read after its write."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Generic

from plait._src.base.errors import GraphError
from plait._src.base.location import Location
from plait._src.engine.ir.traversal import Vertex


@dataclass(frozen=True)
class LoopPlan(Generic[Vertex]):
    """`lags` lists the body in order. Each member runs that many steps behind the loop's counter."""

    direction: int
    lags: dict[Vertex, int]

    def steps(self, longest: int) -> Iterator[tuple[Vertex, int]]:
        """Each member with each step of the axis, in the order of execution."""
        for counter in range(longest + max(self.lags.values())):
            for member, lag in self.lags.items():
                done = counter - lag
                if 0 <= done < longest:
                    time = done if self.direction > 0 else longest - 1 - done
                    yield member, time


def plan_loop(members: Sequence[Vertex], reads: Sequence[tuple[Vertex, Vertex, int]], at: Location) -> LoopPlan[Vertex]:
    """Each of `reads` is (reader, writer, steps): the reader takes what the writer made that many steps earlier.

    One cycle may shift both ways, as long as its net delay has one sign.
    """
    for direction in (1, -1):
        lags = _lags(members, reads, direction)
        if lags is None:
            continue
        body: TopologicalSorter[Vertex] = TopologicalSorter(dict.fromkeys(members, ()))
        for reader, writer, steps in reads:
            is_same_iteration = lags[reader] == lags[writer] - direction * steps
            if is_same_iteration:
                body.add(reader, writer)
        try:
            return LoopPlan(direction, {member: lags[member] for member in body.static_order()})
        except CycleError:
            raise GraphError(
                "a step of this recurrence depends on itself: its delays add up to zero",
                at=at,
                hint="Every cycle must pass through a past or a future value.",
            ) from None
    raise GraphError(
        "this recurrence depends on both its past and its future",
        at=at,
        hint="Run one recurrence in each direction, and join their results.",
    )


def _lags(
    members: Sequence[Vertex], reads: Sequence[tuple[Vertex, Vertex, int]], direction: int
) -> dict[Vertex, int] | None:
    """The least lags for a direction (Bellman-Ford), or None if some cycle runs against it."""
    lags = dict.fromkeys(members, 0)
    # A path without cycles takes each read that looks ahead at most once.
    limit = sum(max(-direction * steps, 0) for _, _, steps in reads)
    changed = True
    while changed:
        changed = False
        for reader, writer, steps in reads:
            needed = lags[writer] - direction * steps
            if needed > lags[reader]:
                if needed > limit:
                    return None
                lags[reader] = needed
                changed = True
    return lags
