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

# The positions of the operands that follow `ends` and `stops`. The last two are those of `SumOfShares` alone.
_WEIGHTS = 2
_SOURCES = 3
_LABELS = 4
_TOTALS = 5
_FIRST_FACTOR = 6

_LOGARITHMS = {_WEIGHTS: Part.ARC, _SOURCES: Part.SOURCE, _LABELS: Part.LABEL, _TOTALS: Part.TARGET}
"""The operands that hold logarithms, and what each has an element for."""


def _fit(operands: Sequence[Type]) -> bool:
    """Whether the operands that both primitives share have the types that the module describes."""
    ends, stops, weights, sources, labels = operands[:_TOTALS]
    is_shared = all(x.space == NONE for x in (ends, stops, weights))
    has_shapes = ends.shape == (3, *weights.shape) and weights.shape[0] == 3 and len(sources.shape) == 1
    has_stops = len(labels.shape) == 1 and stops.shape == (3, sources.shape[0] + labels.shape[0])
    has_types = ends.dtype == stops.dtype == INDEX and weights.dtype == sources.dtype == labels.dtype
    is_dense = all(x.is_dense for x in operands)
    return is_shared and has_shapes and has_stops and has_types and is_dense and sources.space == labels.space


def _ends_within(ends: Array, sources: Array, labels: Array) -> list[Array]:
    """As for a gather, an index outside its vector means the nearest one."""
    source, target, label = ends
    last_state = sources.shape[1] - 1
    last_label = labels.shape[1] - 1
    return [source.clip(0, last_state), target.clip(0, last_state), label.clip(0, last_label)]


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

    def evaluate(self, site: Site, *operands: Array) -> Array:
        ends, _, weights, sources, labels = operands
        source, target, label = _ends_within(ends[0, Part.TARGET], sources, labels)
        rows, states = site.shape
        totals = np.empty(site.shape, site.type.dtype)
        for row in range(rows):
            terms = weights[0, Part.TARGET] + sources[row, source] + labels[row, label]
            largest = np.full(states, -np.inf, site.type.dtype)
            np.maximum.at(largest, target, terms)
            offset = _finite(largest)
            sums = np.bincount(target, weights=np.exp(terms - offset[target]), minlength=states)
            totals[row] = offset + np.log(sums)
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
        type_of = {part: operands[position] for position, part in _LOGARITHMS.items()}
        expect(operands[_TOTALS] == operands[_SOURCES] and self.into not in self.factors, self, *operands)
        expect(list(operands[_FIRST_FACTOR:]) == [type_of[part] for part in self.factors], self, *operands)
        return type_of[self.into]

    def is_differentiable(self, position: int) -> bool:
        return position >= _WEIGHTS

    def _factors_by_part(self, operands: Sequence[Any]) -> dict[Part, Any]:
        return dict(zip(self.factors, operands[_FIRST_FACTOR:], strict=True))

    def evaluate(self, site: Site, *operands: Array) -> Array:
        ends, _, weights, sources, labels, totals = operands[:_FIRST_FACTOR]
        places = _ends_within(ends[0, self.into], sources, labels)
        source, target, label = places
        sums = np.zeros(site.shape, site.type.dtype)
        for row in range(len(sums)):
            terms = weights[0, self.into] + sources[row, source] + labels[row, label]
            shares = np.exp(terms - _finite(totals[row])[target])
            for part, factor in self._factors_by_part(operands).items():
                shares *= factor[0, self.into] if part is Part.ARC else factor[row, places[part]]
            sums[row] = np.bincount(places[self.into], weights=shares, minlength=sums.shape[1])
        return sums

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        factors = self._factors_by_part(operands)
        terms = []
        for position, tangent in enumerate(tangents):
            if tangent is None:
                continue
            if position >= _FIRST_FACTOR:
                part = self.factors[position - _FIRST_FACTOR]
                factor = tangent
            else:
                # A share is exp(term - total), so the tangent of a logarithm is one more factor.
                part = _LOGARITHMS[position]
                factor = -tangent if position == _TOTALS else tangent
                if part in factors:
                    factor = factor * factors[part]
            terms.append(_sum_of_shares(self.into, operands, factors | {part: factor}))
        return add_all(terms)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        factors = self._factors_by_part(operands)
        part = self.factors[position - _FIRST_FACTOR]
        del factors[part]
        factors[self.into] = cotangent
        if part is Part.ARC:
            return _shares_over_rows(self.into, operands, factors)
        return _sum_of_shares(part, operands, factors)


def _sum_of_shares(into: Part, operands: Sequence[Value], factors: Mapping[Part, Value]) -> Value:
    """A factor of the result's own end is the same for all arcs of a sum, so it is applied afterwards."""
    inner = tuple(sorted(factors.keys() - {into}))
    inner_factors = [factors[part] for part in inner]
    sums = operands[0].build.apply(SumOfShares(into, inner), *operands[:_FIRST_FACTOR], *inner_factors)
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
    finite_total = total.map("equal", -math.inf).select(0, total)
    shares = (terms - finite_total).map("exp")
    for part, factor in factors.items():
        shares = shares * at_end(factor, part)
    # Only this order's copy of the weights was read.
    return shares.reduce_rows().pad(axis=0, before=order, after=len(ENDS) - 1 - order)
