"""The library for sparse left operands, which are CSR matrices with 32-bit indices."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from plait._src.engine.backends.cpu.assembly import Integer, Module, Pointer, Term, Variable, element_type, vector_type
from plait._src.engine.backends.cpu.dense import first_row
from plait._src.engine.backends.cpu.nests import vector_loop
from plait._src.engine.backends.cpu.routine import Routine
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.ir.types import DType


class _SparseRoutine(Routine):
    """Its first arguments are the CSR matrix's three arrays, then inner, depth and width."""

    def __init__(self, module: Module, name: str, target: Target, dtype: DType) -> None:
        super().__init__(module, name)
        self.element, self.lanes = element_type(dtype), target.lanes(dtype)
        self._starts, self._columns, self._values = self.pointer("i32"), self.pointer("i32"), self.pointer(self.element)
        self.inner, self.depth, self.width = self.integers(3)
        self._first, self.height = self.begin * self.inner, (self.end - self.begin) * self.inner

    @contextmanager
    def entries(self, row: Term) -> Iterator[tuple[Term, Term]]:
        """Loop over the (column, value) pairs of one row, counted from the first of this call."""
        low, high = (self._starts[self._first + row + n].convert("sext", "i64") for n in (0, 1))
        with self.code.loop(low, high) as n:
            yield self._columns[n].convert("sext", "i64"), self._values[n]

    def clear(self, memory: Pointer, count: Integer) -> None:
        for index, mask in vector_loop(self.code, 0, count, self.lanes):
            (memory + index).store(self.code.term(0, vector_type(self.element, self.lanes)), mask)

    def add_scaled(self, into: Pointer, scale: Term, row: Pointer) -> None:
        factor = scale.splat(self.lanes)
        for j, mask in vector_loop(self.code, 0, self.width, self.lanes):
            (into + j).store(
                factor.times_plus((row + j).load(self.lanes, mask), (into + j).load(self.lanes, mask)), mask
            )


def sparse_library(target: Target, dtype: DType) -> Module:
    module = Module()
    _write_multiply(_SparseRoutine(module, "multiply", target, dtype))
    _write_multiply_transposed(_SparseRoutine(module, "multiply_transposed", target, dtype))
    _write_expand(_SparseRoutine(module, "expand", target, dtype))
    _write_filter(_SparseRoutine(module, "filter", target, dtype))
    _write_filter_weights(_SparseRoutine(module, "filter_weights", target, dtype))
    return module


def _write_multiply(routine: _SparseRoutine) -> None:
    """Further arguments: the matrices result and weights."""
    (c, c_row), (weights, weights_row) = (first_row(routine, routine.element) for _ in range(2))
    with routine.code.loop(*routine.share(routine.height)) as i:
        routine.clear(c + i * c_row, routine.width)
        with routine.entries(i) as (column, value):
            routine.add_scaled(c + i * c_row, value, weights + column * weights_row)


def _write_multiply_transposed(routine: _SparseRoutine) -> None:
    """Further arguments: the matrices result and right. Each thread owns some rows of the result."""
    (c, c_row), (y, y_row) = (first_row(routine, routine.element) for _ in range(2))
    low, high = routine.share(routine.depth)
    routine.clear(c + low * c_row, (high - low) * c_row)
    with routine.code.loop(0, routine.height) as i, routine.entries(i) as (column, value):  # noqa: SIM117
        with routine.code.when(column.test(">=", low) & column.test("<", high)):
            routine.add_scaled(c + column * c_row, value, y + i * y_row)


def _write_filter(routine: _SparseRoutine) -> None:
    """Further arguments: the result and the weights. A few rows of weights at a time share the reading of indices."""
    code, inner, width, few = routine.code, routine.inner, routine.width, 4
    result, weights = routine.pointer(routine.element), routine.pointer(routine.element)
    low, high = routine.share(width)
    with code.loop(low, high, few) as o, code.loop(routine.begin, routine.end) as row, code.loop(0, inner) as p:
        sums = [((o + n).at_most(high - 1), Variable(code.term(0, routine.element))) for n in range(few)]
        with routine.entries((row - routine.begin) * inner + p) as (column, value):
            for output, total in sums:
                total.set(total.get() + value * weights[output * routine.depth + column])
        for output, total in sums:
            result[(row * width + output) * inner + p] = total.get()


def _write_filter_weights(routine: _SparseRoutine) -> None:
    """Further arguments: the result and y. A row of the result is still in the cache after it is cleared."""
    code, inner, width = routine.code, routine.inner, routine.width
    result, y = routine.pointer(routine.element), routine.pointer(routine.element)
    with code.loop(*routine.share(width)) as output:
        sums = result + output * routine.depth
        routine.clear(sums, routine.depth)
        with code.loop(routine.begin, routine.end) as row, code.loop(0, inner) as p:
            scale = y[(row * width + output) * inner + p]
            with routine.entries((row - routine.begin) * inner + p) as (column, value):
                sums[column] = sums[column] + scale * value


def _write_expand(routine: _SparseRoutine) -> None:
    """Further argument: the matrix result."""
    c, c_row = first_row(routine, routine.element)
    with routine.code.loop(*routine.share(routine.height)) as i:
        row = c + i * c_row
        routine.clear(row, routine.width)
        with routine.entries(i) as (column, value):
            row[column] = row[column] + value
