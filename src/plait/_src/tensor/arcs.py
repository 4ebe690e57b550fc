"""One step along the arcs of a weighted graph, on logarithms. One of -inf has no derivative, and makes no NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from plait._src.engine.ir.primitives.arcs import LogSumOverArcs
from plait._src.engine.ir.primitives.indexing import Scatter
from plait._src.engine.ir.primitives.maps import StopGradient
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import INDEX, NONE
from plait._src.engine.ir.value import Value
from plait._src.tensor.indexing import take_at
from plait._src.tensor.reductions import cumsum
from plait._src.tensor.shapes import stack
from plait._src.tensor.sorting import argsort


class ArcVectors(NamedTuple):
    """Vectors with an element for each arc. The indices must be in range."""

    sources: Value
    targets: Value
    labels: Value
    weights: Value


def steady_shift(largest: Value) -> Value:
    """What to take out of some logarithms before their exponentials are added, given the largest."""
    largest = largest.apply(StopGradient())
    return largest.map("equal", -math.inf).select(0, largest)


def log_of_sum(total: Value) -> Value:
    is_zero = total.map("equal", 0)
    return is_zero.select(-math.inf, is_zero.select(1, total).map("log"))


def _scattered(function: str, values: Value, places: Value, count: Extent) -> Value:
    """A vector of `count` elements, each of which combines the values that have its place."""
    places = places.broadcast_rows(values.space).reshape([1, *places.shape])
    return values.reshape([1, *values.shape, 1]).apply(Scatter(count, function), places).reshape([count])


def follower(arcs: ArcVectors, states: Extent, scores: Value) -> Callable[[Value], Value]:
    """From the logarithms of the states to those after one more arc, which adds its weight and its label's score."""
    if any(x.space != NONE for x in arcs):
        return _of_own_graphs(arcs, states, scores)
    # The primitive takes the arcs three times over: sorted by source, by target and by label.
    ends = [x.cast(INDEX) for x in (arcs.sources, arcs.targets, arcs.labels)]
    place_count = states + scores.shape[0]
    orders = [argsort(end).cast(INDEX) for end in ends]

    def ends_in(order: Value) -> Value:
        return stack([take_at(end, order) for end in ends])

    def stops_of(end: Value) -> Value:
        arc_counts = _scattered("add", end.full(1), end, place_count)
        return cumsum(arc_counts).cast(INDEX)

    sorted_ends = stack([ends_in(order) for order in orders])
    stops = stack([stops_of(end) for end in ends])
    weights = stack([take_at(arcs.weights, order) for order in orders])
    return lambda before: sorted_ends.apply(LogSumOverArcs(), stops, weights, before, scores)


def _of_own_graphs(arcs: ArcVectors, states: Extent, scores: Value) -> Callable[[Value], Value]:
    """Such graphs are small, so a number for each arc of each row costs little."""
    added = arcs.weights + take_at(scores, arcs.labels)

    def follow(before: Value) -> Value:
        terms = added + take_at(before, arcs.sources)
        shift = steady_shift(_scattered("max", terms.apply(StopGradient()), arcs.targets, states))
        shares = (terms - take_at(shift, arcs.targets)).map("exp")
        return shift + log_of_sum(_scattered("add", shares, arcs.targets, states))

    return follow
