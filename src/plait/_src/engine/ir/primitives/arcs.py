"""Sums over the arcs of a weighted graph that all rows share. Nothing is stored for each arc of each row.

An arc has three *ends*: its source state, its target state and its label. Its *term* is its weight, plus the row's
logarithm for its source, plus that for its label. The first three operands of both primitives describe the graph three
times over, with the arcs sorted by each end in turn:

    ends     (3, 3, arcs)   for each order, each end of each arc
    stops    (3, places)    for each order, how many arcs have that end at this place or before it
    weights  (3, arcs)
"""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src.engine.ir.primitives.base import Primitive, Site, expect
from plait._src.engine.ir.primitives.indexing import Gather
from plait._src.engine.ir.types import INDEX, NONE, Array, Type
from plait._src.engine.ir.value import Value, add_all


class Part(enum.IntEnum):
    """What a vector has an element for: one of the ends, or the whole arc."""

    SOURCE = 0
    TARGET = 1
    LABEL = 2
    ARC = 3

    def __str__(self) -> str:
        return self.name.lower()


ENDS = (Part.SOURCE, Part.TARGET, Part.LABEL)
_WEIGHTS, _SOURCES, _LABELS, _TOTALS, _FIRST_FACTOR = range(2, 7)
"""The positions of operands."""
_LOGARITHMS = {_WEIGHTS: Part.ARC, _SOURCES: Part.SOURCE, _LABELS: Part.LABEL, _TOTALS: Part.TARGET}


def _fit(operands: Sequence[Type]) -> bool:
    ends, stops, weights, sources, labels = operands[:_TOTALS]
    is_shared = all(x.space == NONE for x in (ends, stops, weights))
    has_shapes = ends.shape == (3, *weights.shape) and weights.shape[0] == 3 and len(sources.shape) == 1
    has_stops = len(labels.shape) == 1 and stops.shape == (3, sources.shape[0] + labels.shape[0])
    has_types = ends.dtype == stops.dtype == INDEX and weights.dtype == sources.dtype == labels.dtype
    is_dense = all(x.is_dense for x in operands)
    return is_shared and has_shapes and has_stops and has_types and is_dense and sources.space == labels.space


def _ends_within(ends: Array, sources: Array, labels: Array) -> list[Array]:
    """As for a gather, an index outside its vector means the nearest one."""
    sizes = sources.shape[1], sources.shape[1], labels.shape[1]
    return [places.clip(0, size - 1) for places, size in zip(ends, sizes, strict=True)]


def _finite(logarithms: Array) -> Array:
    """What to subtract from terms. Where all of them are -inf, any finite number leaves them so."""
    return np.where(logarithms == -np.inf, 0, logarithms)


@dataclass(frozen=True)
class LogSumOverArcs(Primitive):
    """For each state, the logarithm of the sum of exp(term) over the arcs into it.

    After the graph come the logarithms for the sources and for the labels.
    """

    def result_type(self, *operands: Type) -> Type:
        expect(len(operands) == _TOTALS and _fit(operands), self, *operands)
        return operands[_SOURCES]

    def is_differentiable(self, position: int) -> bool:
        return position >= _WEIGHTS

    def evaluate(self, at: Site, *operands: Array) -> Array:
        (ends,), _, (weights,), sources, labels = operands
        source, target, label = _ends_within(ends[Part.TARGET], sources, labels)
        totals = np.full(at.shape, -np.inf, at.type.dtype)
        for row, largest in enumerate(totals):
            terms = weights[Part.TARGET] + sources[row, source] + labels[row, label]
            np.maximum.at(largest, target, terms)
            shift = _finite(largest)
            totals[row] = shift + np.log(np.bincount(target, np.exp(terms - shift[target]), len(shift)))
        return totals

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        return add_all(
            _sum_of_shares(Part.TARGET, [*operands, result], {_LOGARITHMS[position]: tangent})
            for position, tangent in enumerate(tangents)
            if tangent is not None
        )


@dataclass(frozen=True)
class SumOfShares(Primitive):
    """For each place of the end `into`, the sum over its arcs of their shares, each times the `factors` of its parts.

    The operands are those of a `LogSumOverArcs`, its result, and the factors. An arc's *share* is the fraction of its
    target's sum that it gave. The derivatives of this primitive, of any order, are of the same form.
    """

    into: Part
    factors: tuple[Part, ...]

    def result_type(self, *operands: Type) -> Type:
        expect(len(operands) == _FIRST_FACTOR + len(self.factors) and _fit(operands), self, *operands)
        like = {part: operands[position] for position, part in _LOGARITHMS.items()}
        expect(operands[_TOTALS] == operands[_SOURCES] and self.into not in self.factors, self, *operands)
        expect(list(operands[_FIRST_FACTOR:]) == [like[part] for part in self.factors], self, *operands)
        return like[self.into]

    def is_differentiable(self, position: int) -> bool:
        return position >= _WEIGHTS

    def _by_part(self, operands: Sequence[Any]) -> dict[Part, Any]:
        return dict(zip(self.factors, operands[_FIRST_FACTOR:], strict=True))

    def evaluate(self, at: Site, *operands: Array) -> Array:
        (ends,), _, (weights,), sources, labels, totals = operands[:_FIRST_FACTOR]
        source, target, label = places = _ends_within(ends[self.into], sources, labels)
        sums = np.zeros(at.shape, at.type.dtype)
        for row in range(len(sums)):
            terms = weights[self.into] + sources[row, source] + labels[row, label]
            shares = np.exp(terms - _finite(totals[row])[target])
            for part, factor in self._by_part(operands).items():
                shares *= factor[0, self.into] if part is Part.ARC else factor[row, places[part]]
            sums[row] = np.bincount(places[self.into], shares, sums.shape[1])
        return sums

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        factors, terms = self._by_part(operands), []
        for position, tangent in enumerate(tangents):
            if tangent is None:
                continue
            if position >= _FIRST_FACTOR:
                part, factor = self.factors[position - _FIRST_FACTOR], tangent
            else:
                part, factor = _LOGARITHMS[position], -tangent if position == _TOTALS else tangent
                factor = factor * factors[part] if part in factors else factor
            terms.append(_sum_of_shares(self.into, operands, factors | {part: factor}))
        return add_all(terms)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        factors, part = self._by_part(operands), self.factors[position - _FIRST_FACTOR]
        del factors[part]
        factors[self.into] = cotangent
        if part is Part.ARC:
            return _shares_over_rows(self.into, operands, factors)
        return _sum_of_shares(part, operands, factors)


def _sum_of_shares(into: Part, operands: Sequence[Value], factors: Mapping[Part, Value]) -> Value:
    """A factor of the result's own end is the same for all arcs of a sum, so it is applied afterwards."""
    inner = tuple(sorted(factors.keys() - {into}))
    sums = operands[0].apply(SumOfShares(into, inner), *operands[1:_FIRST_FACTOR], *(factors[part] for part in inner))
    return sums * factors[into] if into in factors else sums


def _shares_over_rows(order: Part, operands: Sequence[Value], factors: Mapping[Part, Value]) -> Value:
    """Each arc's share times its factors, summed over the rows. That is arithmetic, which fuses into the sum."""
    ends, _, weights, sources, labels, totals = operands[:_FIRST_FACTOR]
    count = weights.shape[1]

    def at_end(vector: Value, end: Part) -> Value:
        places = ends.slice(0, order, order + 1).slice(1, end, end + 1).reshape([1, count])
        table = vector.reshape([1, *vector.shape, 1])
        return table.apply(Gather(), places.broadcast_rows(vector.space)).reshape([1, count])

    terms = weights.slice(0, order, order + 1) + at_end(sources, Part.SOURCE) + at_end(labels, Part.LABEL)
    total = at_end(totals, Part.TARGET)
    shares = (terms - total.map("equal", -math.inf).select(0, total)).map("exp")
    for part, factor in factors.items():
        shares = shares * at_end(factor, part)
    return shares.reduce_rows().pad(0, order, len(ENDS) - 1 - order)
