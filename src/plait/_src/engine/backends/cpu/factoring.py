"""Solves, determinants and Cholesky factors of small matrices.

Each matrix is copied into float64, as NumPy's routines do, with its rows padded to whole vectors. Operations on rows
then need no masks. They also change elements that no longer matter, which nothing reads.
"""

from __future__ import annotations

import math

from plait._src.engine.backends.cpu.assembly import Integer, Module, Pointer, Term, Variable, element_type
from plait._src.engine.backends.cpu.long_sums import narrowed, widened
from plait._src.engine.backends.cpu.routine import Routine
from plait._src.engine.backends.cpu.stacks import Matrix, each_matrix, own_scratch
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.backends.signatures import Stacks
from plait._src.engine.ir.types import FLOAT64, DType


def factoring_library(target: Target, dtype: DType) -> Module:
    module = Module()
    _write_solve(_FactoringRoutine(module, "solve", target, dtype, has_right_side=True))
    _write_determinant(_FactoringRoutine(module, "determinant", target, dtype))
    _write_cholesky(_FactoringRoutine(module, "cholesky", target, dtype))
    return module


class _FactoringRoutine(Routine):
    """The copy has `size` rows of `pitch` elements. The right side's columns start at `right_start`."""

    def __init__(self, module: Module, name: str, target: Target, dtype: DType, has_right_side: bool = False) -> None:
        super().__init__(module, name)
        self.element = element_type(dtype)
        self.lanes = target.lanes(FLOAT64)
        self.given = self.take(Stacks, self.element)
        self.size = self.given.height
        self.right_start = self.size.divided_up(self.lanes) * self.lanes
        self.pitch = self.right_start
        if has_right_side:
            self.pitch = self.right_start + self.given.width.divided_up(self.lanes) * self.lanes
        self._copy = own_scratch(self, self.given, "double")

    def row(self, number: Term) -> Pointer:
        return self._copy + number * self.pitch

    def load(self, matrix: Matrix, width: Term, first_column: Integer = 0) -> None:
        with self.code.loop(0, self.size) as i, self.code.loop(0, width) as j:
            self.row(i)[first_column + j] = widened(matrix.at(i, j).load())

    def _vector_start(self, column: Term) -> Term:
        return column & -self.lanes

    def subtract(self, row: Pointer, factor: Term, other: Pointer, first_column: Term) -> None:
        """row -= factor * other, from about `first_column` on."""
        negated = (-factor).splat(self.lanes)
        with self.code.loop(self._vector_start(first_column), self.pitch, self.lanes) as j:
            (row + j).store(negated.times_plus((other + j).load(self.lanes), (row + j).load(self.lanes)))

    def divide(self, row: Pointer, divisor: Term, first_column: Term) -> None:
        divisors = divisor.splat(self.lanes)
        with self.code.loop(self._vector_start(first_column), self.pitch, self.lanes) as j:
            (row + j).store((row + j).load(self.lanes) / divisors)

    def eliminate(self, k: Term) -> tuple[Term, Term]:
        """Clear column k below the diagonal. Returns the pivot, and whether two rows changed places for it."""
        code = self.code
        top = self.row(k)
        best = Variable(k)
        largest = Variable(top[k].intrinsic("fabs"))
        with code.loop(k + 1, self.size) as i:
            magnitude = self.row(i)[k].intrinsic("fabs")
            is_better = magnitude.test(">", largest.get())
            best.set(is_better.choose(i, best.get()))
            largest.set(is_better.choose(magnitude, largest.get()))
        chosen = self.row(best.get())
        pivot = chosen[k]
        with code.loop(self._vector_start(k), self.pitch, self.lanes) as j:
            upper, lower = (top + j).load(self.lanes), (chosen + j).load(self.lanes)
            (chosen + j).store(upper)
            (top + j).store(lower)
        divisor = pivot.test("==", 0).choose(1, pivot)
        with code.loop(k + 1, self.size) as i:
            self.subtract(self.row(i), self.row(i)[k] / divisor, top, k + 1)
        return pivot, best.get().test("!=", k)


def _write_solve(routine: _FactoringRoutine) -> None:
    code = routine.code
    size = routine.size
    width = routine.given.width
    right_start = routine.right_start
    with each_matrix(routine, routine.given) as (result, matrix, right):
        routine.load(matrix, size)
        routine.load(right, width, right_start)
        is_singular = Variable(code.term(0, "i1"))
        with code.loop(0, size) as k:
            pivot, _ = routine.eliminate(k)
            is_singular.set(is_singular.get() | pivot.test("==", 0))
        with code.loop(0, size) as done:
            k = size - 1 - done
            known = routine.row(k)
            routine.divide(known, known[k], right_start)
            with code.loop(0, k) as i:
                routine.subtract(routine.row(i), routine.row(i)[k], known, right_start)
        with code.loop(0, size) as i, code.loop(0, width) as j:
            found = is_singular.get().choose(math.nan, routine.row(i)[right_start + j])
            result.start[i * width + j] = narrowed(found, routine.element)


def _write_determinant(routine: _FactoringRoutine) -> None:
    """The result is its sign, and the logarithm of its magnitude."""
    code = routine.code
    with each_matrix(routine, routine.given) as (result, matrix, _):
        routine.load(matrix, routine.size)
        sign = Variable(code.term(1, "double"))
        logarithm = Variable(code.term(0, "double"))
        with code.loop(0, routine.size) as k:
            pivot, has_swapped = routine.eliminate(k)
            flips_sign = has_swapped.test("!=", pivot.test("<", 0))
            sign.set(flips_sign.choose(-sign.get(), sign.get()))
            logarithm.set(logarithm.get() + code.call("log", "double", pivot.intrinsic("fabs")))
        total = logarithm.get()
        signed = total.test("==", -math.inf).choose(0, sign.get())
        is_number = total.test("==", total)
        result.start[0] = narrowed(is_number.choose(signed, math.nan), routine.element)
        result.start[1] = narrowed(total, routine.element)


def _write_cholesky(routine: _FactoringRoutine) -> None:
    """It works on the transpose, in which the factor's columns are rows."""
    code = routine.code
    size = routine.size
    with each_matrix(routine, routine.given) as (result, matrix, _):
        routine.load(matrix.mirrored, size)
        is_definite = Variable(code.term(1, "i1"))
        with code.loop(0, size) as k:
            top = routine.row(k)
            is_definite.set(is_definite.get() & top[k].test(">", 0))
            root = top[k].intrinsic("sqrt")
            routine.divide(top, root, k)
            with code.loop(k + 1, size) as i:
                routine.subtract(routine.row(i), top[i], top, i)
            top[k] = root
        with code.loop(0, size) as i, code.loop(0, size) as j:
            has_factor = is_definite.get()
            lower_triangle = j.test("<=", i).choose(routine.row(j)[i], 0)
            found = has_factor.choose(lower_triangle, math.nan)
            result.start[i * size + j] = narrowed(found, routine.element)
