"""The library for sparse left operands, which are CSR matrices with 32-bit indices."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from plait._src.engine.backends.cpu.assembly import (
    INT,
    Integer,
    Module,
    Pointer,
    Term,
    Variable,
    element_type,
    vector_type,
)
from plait._src.engine.backends.cpu.long_sums import SEGMENT, narrowed, widened
from plait._src.engine.backends.cpu.nests import vector_loop
from plait._src.engine.backends.cpu.routine import Routine
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.backends.records import Float64s, Record
from plait._src.engine.backends.signatures import SparseProduct
from plait._src.engine.ir.types import DType

_TERMS_IN_A_ROW = 256
"""In a long sum, the terms that a row of the result collects before it hands them to its totals."""
_FILTERS_AT_ONCE = 4


@dataclass(frozen=True)
class SparseArguments(Record):
    """`totals`, for a long sum over rows, has a count for each row of the result and then room for the result."""

    product: SparseProduct
    totals: Float64s


class _SparseRoutine(Routine):
    """`height` is the number of the sparse matrix's lines in this call's rows."""

    def __init__(self, module: Module, name: str, target: Target, dtype: DType) -> None:
        super().__init__(module, name)
        self.element = element_type(dtype)
        self.lanes = target.lanes(dtype)
        arguments = self.take(SparseArguments, self.element)
        self.given = arguments.product
        self.totals = arguments.totals
        self.inner, self.depth, self.width = self.given.inner, self.given.depth, self.given.width
        self._first = self.begin * self.inner
        self.height = (self.end - self.begin) * self.inner

    @contextmanager
    def entries(self, row: Term) -> Iterator[tuple[Term, Term]]:
        """Loop over the (column, value) pairs of one row, counted from the first of this call."""
        low = self.given.starts[self._first + row].convert("sext", INT)
        high = self.given.starts[self._first + row + 1].convert("sext", INT)
        with self.code.loop(low, high) as n:
            yield self.given.columns[n].convert("sext", INT), self.given.values[n]

    def clear(self, memory: Pointer, count: Integer) -> None:
        for index, mask in vector_loop(self.code, 0, count, self.lanes):
            (memory + index).store(self.code.term(0, vector_type(self.element, self.lanes)), mask)

    def add_scaled(self, into: Pointer, scale: Term, row: Pointer) -> None:
        factor = scale.splat(self.lanes)
        for j, mask in vector_loop(self.code, 0, self.width, self.lanes):
            place = into + j
            total = factor.times_plus((row + j).load(self.lanes, mask), (into + j).load(self.lanes, mask))
            place.store(total, mask)


def sparse_library(target: Target, dtype: DType) -> Module:
    module = Module()
    _write_multiply(_SparseRoutine(module, "multiply", target, dtype))
    _write_multiply_transposed(_SparseRoutine(module, "multiply_transposed", target, dtype))
    _write_expand(_SparseRoutine(module, "expand", target, dtype))
    _write_filter(_SparseRoutine(module, "filter", target, dtype))
    _write_filter_weights(_SparseRoutine(module, "filter_weights", target, dtype))
    return module


def _write_multiply(routine: _SparseRoutine) -> None:
    c, c_row = routine.first_row(routine.given.result)
    weights, weights_row = routine.first_row(routine.given.right)
    with routine.code.loop(*routine.share(routine.height)) as i:
        routine.clear(c + i * c_row, routine.width)
        with routine.entries(i) as (column, value):
            routine.add_scaled(c + i * c_row, value, weights + column * weights_row)


def _write_multiply_transposed(routine: _SparseRoutine) -> None:
    """Each thread owns some rows of the result. In a long sum, only the rows with many terms touch their totals."""
    code = routine.code
    width = routine.width
    c, c_row = routine.first_row(routine.given.result)
    y, y_row = routine.first_row(routine.given.right)
    counts = Pointer(routine.totals.address, INT)
    totals = routine.totals + routine.depth
    low, high = routine.share(routine.depth)
    is_long = routine.height.test(">", SEGMENT)
    routine.clear(c + low * c_row, (high - low) * c_row)
    with code.when(is_long), code.loop(low, high) as column:
        counts[column] = 0
    with code.loop(0, routine.height) as i, routine.entries(i) as (column, value):  # noqa: SIM117
        with code.when(column.test(">=", low) & column.test("<", high)):
            sums = c + column * c_row
            routine.add_scaled(sums, value, y + i * y_row)
            with code.when(is_long):
                count = counts[column] + 1
                counts[column] = count
                with code.when((count % _TERMS_IN_A_ROW).test("==", 0)):
                    _hand_over(routine, sums, totals + column * width, is_first=count.test("==", _TERMS_IN_A_ROW))
    with code.when(is_long), code.loop(low, high) as column:  # noqa: SIM117
        with code.when(counts[column].test(">=", _TERMS_IN_A_ROW)), code.loop(0, width) as j:
            place = c + column * c_row + j
            place.store(narrowed(totals[column * width + j] + widened(place.load()), routine.element))


def _hand_over(routine: _SparseRoutine, sums: Pointer, totals: Pointer, is_first: Term) -> None:
    with routine.code.loop(0, routine.width) as j:
        totals[j] = is_first.choose(0, totals[j]) + widened(sums[j])
        sums[j] = 0


def _write_filter(routine: _SparseRoutine) -> None:
    """A few rows of weights at a time share the reading of indices."""
    code = routine.code
    inner = routine.inner
    width = routine.width
    result = routine.given.result.memory
    weights = routine.given.right.memory
    low, high = routine.share(width)
    with (
        code.loop(low, high, _FILTERS_AT_ONCE) as first_output,
        code.loop(routine.begin, routine.end) as row,
        code.loop(0, inner) as line,
    ):
        sums = []
        for n in range(_FILTERS_AT_ONCE):
            output = (first_output + n).at_most(high - 1)
            sums.append((output, Variable(code.term(0, routine.element))))
        with routine.entries((row - routine.begin) * inner + line) as (column, value):
            for output, total in sums:
                total.set(total.get() + value * weights[output * routine.depth + column])
        for output, total in sums:
            result[(row * width + output) * inner + line] = total.get()


def _write_filter_weights(routine: _SparseRoutine) -> None:
    """A row of the result is still in the cache after it is cleared."""
    code = routine.code
    inner = routine.inner
    width = routine.width
    result = routine.given.result.memory
    y = routine.given.right.memory
    with code.loop(*routine.share(width)) as output:
        sums = result + output * routine.depth
        routine.clear(sums, routine.depth)
        with code.loop(routine.begin, routine.end) as row, code.loop(0, inner) as line:
            scale = y[(row * width + output) * inner + line]
            with routine.entries((row - routine.begin) * inner + line) as (column, value):
                sums[column] = sums[column] + scale * value


def _write_expand(routine: _SparseRoutine) -> None:
    c, c_row = routine.first_row(routine.given.result)
    with routine.code.loop(*routine.share(routine.height)) as i:
        row = c + i * c_row
        routine.clear(row, routine.width)
        with routine.entries(i) as (column, value):
            row[column] = row[column] + value
