"""Sums over a weighted graph's arcs, with a row in each lane, so that an arc costs a few loads of whole vectors.

The vectors of some rows are first transposed into scratch memory, and the sums are transposed back.

An exponential for each arc would take most of the time. So the weights, the sources and the labels are each divided by
their largest and exponentiated first, and an arc only multiplies. Those numbers can underflow. The arcs into a state
whose sum is so *faint* that this could matter are taken on logarithms instead.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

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

_FAINT = -60
"""The logarithm of a sum, beside which a term that underflows in float32 is still below 2e-12."""
_FEW_LANES = 4
"""For so few rows, narrow vectors keep more of a large graph's states in the cache."""


def room_for_arcs(task: SumOverArcs, lanes: int) -> Extent:
    """For the weights' exponentials; and for each end its logarithms, their exponentials and its factors or sums."""
    places_of_all_ends = 2 * round_up(task.states, lanes) + round_up(task.labels, lanes)
    return round_up(task.arcs, lanes) + 3 * lanes * places_of_all_ends


class _Exponentials(NamedTuple):
    """Of some logarithms, less `shift`."""

    values: Pointer
    shift: Term


def arc_library(target: Target, dtype: DType, shares: SumOfShares | None) -> Module:
    module = Module()
    routine = Routine(module, "sum")
    code = routine.code
    given = routine.take(Arcs, element_type(dtype))
    lanes = target.lanes(dtype)
    low, high = routine.own_rows()
    code.return_if(low.test(">=", high))
    scratch = given.scratch + routine.thread * given.room
    order = shares.into if shares else Part.TARGET
    weights = _weights_exponentials(given, order, scratch, lanes)
    free = scratch + given.count.divided_up(lanes) * lanes

    def write_sums(lanes: int) -> None:
        with code.loop(low, high, lanes) as first:
            # Spare lanes repeat the last row.
            rows = _RowsInLanes(routine, given, [(first + lane).at_most(high - 1) for lane in range(lanes)], free)
            graph = _WeightedGraph(rows, given, weights)
            if shares:
                _write_sum_of_shares(graph, shares)
            else:
                _write_log_sum(graph)

    if lanes > _FEW_LANES:
        are_few = (high - low).test("<=", _FEW_LANES)
        with code.when(are_few):
            write_sums(_FEW_LANES)
        code.return_if(are_few)
    write_sums(lanes)
    return module


def _weights_exponentials(given: Arcs, order: Part, into: Pointer, lanes: int) -> _Exponentials:
    code = into.code
    weights = given.weights + given.count * order
    largest = Variable(code.term(-math.inf, into.element).splat(lanes))
    for arc, mask in vector_loop(code, 0, given.count, lanes):
        loaded = (weights + arc).load(lanes, mask)
        so_far = largest.get()
        if mask:
            loaded = mask.choose(loaded, -math.inf)
        largest.set(so_far.at_least(loaded))
    shift = _finite(largest.get().fold_lanes("max"))
    for arc, mask in vector_loop(code, 0, given.count, lanes):
        (into + arc).store(apply_function("exp", (weights + arc).load(lanes, mask) - shift.splat(lanes)))
    return _Exponentials(into, shift)


class _RowsInLanes:
    """The rows that are in the lanes, and their transposed vectors."""

    def __init__(self, routine: Routine, given: Arcs, rows: list[Term], free: Pointer) -> None:
        self.code = routine.code
        self.lanes = len(rows)
        self.sizes = {Part.SOURCE: given.states, Part.TARGET: given.states, Part.LABEL: given.labels}
        self._routine = routine
        self._rows = rows
        self._free = free

    def reserved(self, end: Part) -> Pointer:
        """Scratch memory with a vector for each place of an end."""
        start = self._free
        self._free = start + self.sizes[end].divided_up(self.lanes) * (self.lanes * self.lanes)
        return start

    def at(self, vectors: Pointer, place: Term) -> Pointer:
        return vectors + place * self.lanes

    def load(self, vectors: Pointer, place: Term) -> Term:
        return self.at(vectors, place).load(self.lanes)

    def filled(self, value: float) -> Term:
        return self.code.term(value, self._free.element).splat(self.lanes)

    def transposed(self, matrix: MatrixPlace, end: Part) -> Pointer:
        vectors = self.reserved(end)
        starts = [self._routine.start_of(matrix, row) for row in self._rows]
        for place, mask in vector_loop(self.code, 0, self.sizes[end], self.lanes):
            square = [(start + place).load(self.lanes, mask) for start in starts]
            for n, vector in enumerate(interleaved(square)):
                self.at(vectors, self.code.term(place + n)).store(vector)
        return vectors

    def exponentials(self, logarithms: Pointer, end: Part) -> _Exponentials:
        largest = Variable(self.filled(-math.inf))
        values = self.reserved(end)
        with self.code.loop(0, self.sizes[end]) as place:
            largest.set(largest.get().at_least(self.load(logarithms, place)))
        shift = _finite(largest.get())
        with self.code.loop(0, self.sizes[end]) as place:
            self.at(values, place).store(apply_function("exp", self.load(logarithms, place) - shift))
        return _Exponentials(values, shift)

    def write(self, vectors: Pointer, matrix: MatrixPlace, end: Part) -> None:
        starts = [self._routine.start_of(matrix, row) for row in self._rows]
        for place, mask in vector_loop(self.code, 0, self.sizes[end], self.lanes):
            square = [self.load(vectors, self.code.term(place + n)) for n in range(self.lanes)]
            for start, vector in zip(starts, interleaved(square), strict=True):
                (start + place).store(vector, mask)


class _Arc:
    """One arc, in the order of an end. No index is trusted."""

    def __init__(self, rows: _RowsInLanes, given: Arcs, order: Part, place: Term, number: Term) -> None:
        self._rows = rows
        self._given = given
        self._order = order
        self.number = number
        self._places = {order: place}

    def place(self, end: Part) -> Term:
        if end not in self._places:
            places = self._given.ends + self._given.count * (len(ENDS) * self._order + end)
            self._places[end] = _within(places[self.number], self._rows.sizes[end] - 1)
        return self._places[end]

    def element(self, numbers: Pointer, part: Part) -> Term:
        """Of transposed vectors, or of numbers for each arc in each order."""
        if part is Part.ARC:
            return (numbers + self._given.count * self._order)[self.number].splat(self._rows.lanes)
        return self._rows.load(numbers, self.place(part))


class _WeightedGraph:
    """The arcs, as some rows see them. `shift` is what the products of their exponentials lack."""

    def __init__(self, rows: _RowsInLanes, given: Arcs, weights: _Exponentials) -> None:
        self.rows = rows
        self.given = given
        self._weights = weights
        self._source_logarithms = rows.transposed(given.source_logarithms, Part.SOURCE)
        self._label_logarithms = rows.transposed(given.label_logarithms, Part.LABEL)
        self._sources = rows.exponentials(self._source_logarithms, Part.SOURCE)
        self._labels = rows.exponentials(self._label_logarithms, Part.LABEL)
        self.shift = weights.shift.splat(rows.lanes) + self._sources.shift + self._labels.shift

    @contextmanager
    def arcs(self, order: Part, place: Term) -> Iterator[_Arc]:
        """Loop over those whose end is at this place."""
        given = self.given
        stops = given.stops + (given.states + given.labels) * order
        begin = place.test("==", 0).choose(0, _within(stops[(place - 1).at_least(0)], given.count))
        with self.rows.code.loop(begin, _within(stops[place], given.count)) as number:
            yield _Arc(self.rows, given, order, place, number)

    def term(self, arc: _Arc) -> Term:
        """Always added in this order, so that no term exceeds the largest that went into its target's sum."""
        source = arc.element(self._source_logarithms, Part.SOURCE)
        label = arc.element(self._label_logarithms, Part.LABEL)
        return arc.element(self.given.weights, Part.ARC) + source + label

    def product(self, arc: _Arc) -> Term:
        """exp(term - shift), for an arc in the order of the weights' exponentials."""
        source = arc.element(self._sources.values, Part.SOURCE)
        label = arc.element(self._labels.values, Part.LABEL)
        return self._weights.values[arc.number].splat(self.rows.lanes) * source * label


def _within(index: Term, last: Term) -> Term:
    """A 32-bit index, kept between 0 and `last`."""
    return index.convert("zext", INT).intrinsic("umin", last)


def _finite(logarithm: Term) -> Term:
    """0 in place of minus infinity, so that subtracting it gives no NaN."""
    return logarithm.test("==", -math.inf).choose(0, logarithm)


def _write_log_sum(graph: _WeightedGraph) -> None:
    rows = graph.rows
    code = graph.rows.code
    totals = rows.reserved(Part.TARGET)
    with code.loop(0, graph.given.states) as state:
        total = Variable(rows.filled(0))
        with graph.arcs(Part.TARGET, state) as arc:
            total.set(total.get() + graph.product(arc))
        rows.at(totals, state).store(total.get())
    with code.loop(0, graph.given.states) as state:
        logarithm = apply_function("log", rows.load(totals, state))
        rows.at(totals, state).store(graph.shift + logarithm)
        with code.when(logarithm.test("<", _FAINT).in_any_lane()):
            rows.at(totals, state).store(_log_sum_of_faint(graph, state))
    rows.write(totals, graph.given.result, Part.TARGET)


def _log_sum_of_faint(graph: _WeightedGraph, state: Term) -> Term:
    largest = Variable(graph.rows.filled(-math.inf))
    total = Variable(graph.rows.filled(0))
    with graph.arcs(Part.TARGET, state) as arc:
        largest.set(largest.get().at_least(graph.term(arc)))
    shift = _finite(largest.get())
    with graph.arcs(Part.TARGET, state) as arc:
        total.set(total.get() + apply_function("exp", graph.term(arc) - shift))
    return shift + apply_function("log", total.get())


def _write_sum_of_shares(graph: _WeightedGraph, shares: SumOfShares) -> None:
    rows = graph.rows
    given = graph.given
    code = graph.rows.code
    into = shares.into
    matrices = {Part.SOURCE: given.source_factors, Part.TARGET: given.target_factors, Part.LABEL: given.label_factors}
    factors: dict[Part, Pointer] = {}
    for part in shares.factors:
        factors[part] = given.arc_factors if part is Part.ARC else rows.transposed(matrices[part], part)
    totals = rows.transposed(given.totals, Part.TARGET)
    sums = rows.reserved(into)

    def is_faint(state: Term) -> Term:
        total = rows.load(totals, state)
        return ((total - graph.shift).test("<", _FAINT) & total.test("!=", -math.inf)).in_any_lane()

    def times_factors(share: Term, arc: _Arc) -> Term:
        for part, numbers in factors.items():
            share = share * arc.element(numbers, part)
        return share

    inverses = rows.reserved(Part.TARGET)
    with code.loop(0, given.states) as state:
        total = rows.load(totals, state)
        inverse = total.test("==", -math.inf).choose(0, apply_function("exp", graph.shift - total))
        rows.at(inverses, state).store(is_faint(state).choose(rows.filled(0), inverse))
    with code.loop(0, rows.sizes[into]) as place:
        so_far = Variable(rows.filled(0))
        with graph.arcs(into, place) as arc:
            so_far.set(so_far.get() + times_factors(graph.product(arc) * arc.element(inverses, Part.TARGET), arc))
        rows.at(sums, place).store(so_far.get())
    with code.loop(0, given.states) as state, code.when(is_faint(state)), graph.arcs(Part.TARGET, state) as arc:
        share = apply_function("exp", graph.term(arc) - _finite(rows.load(totals, state)))
        rows.at(sums, arc.place(into)).store(arc.element(sums, into) + times_factors(share, arc))
    rows.write(sums, given.result, into)
