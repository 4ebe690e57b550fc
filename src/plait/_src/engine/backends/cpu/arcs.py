"""Sums over a weighted graph's arcs, with a row in each lane, so that an arc costs a few loads of whole vectors.

The vectors of some rows are first transposed into scratch memory, and the sums are transposed back.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from plait._src.engine.backends.cpu.assembly import INT, Module, Pointer, Term, Variable, element_type, interleaved
from plait._src.engine.backends.cpu.nests import vector_loop
from plait._src.engine.backends.cpu.routine import Routine
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.backends.cpu.vector_math import apply_function
from plait._src.engine.backends.signatures import Arcs, MatrixPlace
from plait._src.engine.compiler.arcs import SumOverArcs
from plait._src.engine.ir.primitives.arcs import ENDS, Part, SumOfShares
from plait._src.engine.ir.sizes import Extent, round_up
from plait._src.engine.ir.types import DType

_FEW_LANES = 4
"""For so few rows, narrow vectors keep more of a large graph's states in the cache."""


def room_for_arcs(task: SumOverArcs, lanes: int) -> Extent:
    """For the logarithms and a factor of each end. The result takes the place of its own end's factor."""
    return lanes * (4 * round_up(task.states, lanes) + 2 * round_up(task.labels, lanes))


def arc_library(target: Target, dtype: DType, shares: SumOfShares | None) -> Module:
    module = Module()
    routine = Routine(module, "sum")
    code, given, lanes = routine.code, routine.take(Arcs, element_type(dtype)), target.lanes(dtype)
    low, high = routine.own_rows()
    if lanes > _FEW_LANES:
        with code.when((high - low).test("<=", _FEW_LANES)):
            _write_sums(routine, given, shares, low, high, _FEW_LANES)
            code.return_if(code.term(1, "i1"))
    _write_sums(routine, given, shares, low, high, lanes)
    return module


def _write_sums(routine: Routine, given: Arcs, shares: SumOfShares | None, low: Term, high: Term, lanes: int) -> None:
    with routine.code.loop(low, high, lanes) as first:
        # Spare lanes repeat the last row.
        rows = _Rows(routine, given, [(first + lane).at_most(high - 1) for lane in range(lanes)])
        if shares:
            _write_sum_of_shares(rows, given, shares)
        else:
            _write_log_sum(rows, given)


class _Rows:
    """The rows that are in the lanes, and their transposed vectors."""

    def __init__(self, routine: Routine, given: Arcs, rows: list[Term]) -> None:
        self.code, self.lanes = routine.code, len(rows)
        self.sizes = {Part.SOURCE: given.states, Part.TARGET: given.states, Part.LABEL: given.labels}
        self._routine, self._rows = routine, rows
        self._free: Pointer = given.scratch + routine.thread * given.room

    def reserved(self, end: Part) -> Pointer:
        start = self._free
        self._free = start + self.sizes[end].divided_up(self.lanes) * (self.lanes * self.lanes)
        return start

    def at(self, vectors: Pointer, place: Term) -> Pointer:
        return vectors + place * self.lanes

    def transposed(self, matrix: MatrixPlace, end: Part) -> Pointer:
        vectors, starts = self.reserved(end), [self._routine.start_of(matrix, row) for row in self._rows]
        for place, mask in vector_loop(self.code, 0, self.sizes[end], self.lanes):
            for n, vector in enumerate(interleaved([(start + place).load(self.lanes, mask) for start in starts])):
                self.at(vectors, self.code.term(place + n)).store(vector)
        return vectors

    def write(self, vectors: Pointer, matrix: MatrixPlace, end: Part) -> None:
        starts = [self._routine.start_of(matrix, row) for row in self._rows]
        for place, mask in vector_loop(self.code, 0, self.sizes[end], self.lanes):
            square = [self.at(vectors, self.code.term(place + n)).load(self.lanes) for n in range(self.lanes)]
            for start, vector in zip(starts, interleaved(square), strict=True):
                (start + place).store(vector, mask)


class _Sorted:
    """The arcs in the order of one end. No index is trusted."""

    def __init__(self, rows: _Rows, given: Arcs, order: Part) -> None:
        self._rows, self._given, self._order = rows, given, order
        self._sources = rows.transposed(given.source_logarithms, Part.SOURCE)
        self._labels = rows.transposed(given.label_logarithms, Part.LABEL)

    @contextmanager
    def each_place(self) -> Iterator[tuple[Term, Term, Term]]:
        """A place of the end, and the span of its arcs."""
        given, code = self._given, self._rows.code
        stops, begin = given.stops + (given.states + given.labels) * self._order, Variable(code.term(0))
        with code.loop(0, self._rows.sizes[self._order]) as place:
            end = _within(stops[place], given.count)
            yield place, begin.get(), end
            begin.set(end)

    def at_end(self, vectors: Pointer, end: Part, arc: Term) -> Term:
        places = self._given.ends + self._given.count * (len(ENDS) * self._order + end)
        return self._rows.at(vectors, _within(places[arc], self._rows.sizes[end] - 1)).load(self._rows.lanes)

    def of_arc(self, numbers: Pointer, arc: Term) -> Term:
        return (numbers + self._given.count * self._order)[arc].splat(self._rows.lanes)

    def term(self, arc: Term) -> Term:
        """Always added in this order, so that no term exceeds the largest that went into its target's sum."""
        source, label = self.at_end(self._sources, Part.SOURCE, arc), self.at_end(self._labels, Part.LABEL, arc)
        return self.of_arc(self._given.weights, arc) + source + label


def _within(index: Term, last: Term) -> Term:
    return index.convert("zext", INT).intrinsic("umin", last)


def _finite(logarithm: Term) -> Term:
    return logarithm.test("==", -math.inf).choose(0, logarithm)


def _write_log_sum(rows: _Rows, given: Arcs) -> None:
    code, arcs, totals = rows.code, _Sorted(rows, given, Part.TARGET), rows.reserved(Part.TARGET)
    zeros = code.term(0, totals.element).splat(rows.lanes)
    with arcs.each_place() as (state, begin, end):
        largest, total = Variable(zeros.like(-math.inf)), Variable(zeros)
        with code.loop(begin, end) as arc:
            largest.set(largest.get().at_least(arcs.term(arc)))
        shift = _finite(largest.get())
        with code.loop(begin, end) as arc:
            total.set(total.get() + apply_function("exp", arcs.term(arc) - shift))
        rows.at(totals, state).store(shift + apply_function("log", total.get()))
    rows.write(totals, given.result, Part.TARGET)


def _write_sum_of_shares(rows: _Rows, given: Arcs, shares: SumOfShares) -> None:
    code, arcs, sums = rows.code, _Sorted(rows, given, shares.into), rows.reserved(shares.into)
    totals = rows.transposed(given.totals, Part.TARGET)
    with code.loop(0, given.states) as state:
        rows.at(totals, state).store(_finite(rows.at(totals, state).load(rows.lanes)))
    matrices = {Part.SOURCE: given.source_factors, Part.TARGET: given.target_factors, Part.LABEL: given.label_factors}
    factors = {end: rows.transposed(matrices[end], end) for end in shares.factors if end in ENDS}
    with arcs.each_place() as (place, begin, end):
        total = Variable(code.term(0, sums.element).splat(rows.lanes))
        with code.loop(begin, end) as arc:
            share = apply_function("exp", arcs.term(arc) - arcs.at_end(totals, Part.TARGET, arc))
            for part, vectors in factors.items():
                share = share * arcs.at_end(vectors, part, arc)
            if Part.ARC in shares.factors:
                share = share * arcs.of_arc(given.arc_factors, arc)
            total.set(total.get() + share)
        rows.at(sums, place).store(total.get())
    rows.write(sums, given.result, shares.into)
