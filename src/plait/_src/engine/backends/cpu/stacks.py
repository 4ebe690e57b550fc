"""What the routines for stacks of matrices share: finding each matrix, and dividing the matrices among threads."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from plait._src.engine.backends.cpu.assembly import Integer, Pointer, Term, Variable
from plait._src.engine.backends.cpu.routine import Routine
from plait._src.engine.backends.signatures import StackPlace, Stacks


class Matrix(NamedTuple):
    start: Pointer
    row_stride: Integer
    column_stride: Integer

    def at(self, row: Integer, column: Integer) -> Pointer:
        return self.start + row * self.row_stride + column * self.column_stride

    @property
    def mirrored(self) -> Matrix:
        return Matrix(self.start, self.column_stride, self.row_stride)


class Matrices(NamedTuple):
    result: Matrix
    left: Matrix
    right: Matrix


def matrix_count(routine: Routine, given: Stacks) -> Term:
    return (routine.end - routine.begin) * given.groups


def own_scratch(routine: Routine, given: Stacks, element: str) -> Pointer:
    return Pointer(given.scratch.address, element) + routine.thread * given.room


@contextmanager
def each_matrix(
    routine: Routine, given: Stacks, span: tuple[Term, Term] | None = None, result_element: str | None = None
) -> Iterator[Matrices]:
    """Loop over a span of the call's matrices, by default this thread's share. It returns if there are none."""
    code = routine.code
    groups = given.groups
    low, high = span or routine.share(matrix_count(routine, given))
    code.return_if(low.test(">=", high))
    row = Variable(routine.begin + low // groups)
    group = Variable(low % groups)

    def current(stack: StackPlace, element: str | None = None) -> Matrix:
        first = stack.first
        if element:
            first = replace(first, memory=Pointer(first.memory.address, element))
        start = routine.start_of(first, row.get()) + group.get() * stack.stride
        return Matrix(start, first.row_stride, first.column_stride)

    with code.loop(low, high):
        yield Matrices(current(given.result, result_element), current(given.left), current(given.right))
        ends_row = (group.get() + 1).test("==", groups)
        row.set(ends_row.choose(row.get() + 1, row.get()))
        group.set(ends_row.choose(0, group.get() + 1))
