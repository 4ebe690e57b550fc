"""Running sums down the columns of a stack of matrices. Those of float32 are kept in float64."""

from __future__ import annotations

from plait._src.engine.backends.cpu.assembly import Module, Pointer, Term, Variable, element_type
from plait._src.engine.backends.cpu.long_sums import narrowed, widened
from plait._src.engine.backends.cpu.nests import vector_loop
from plait._src.engine.backends.cpu.routine import Routine
from plait._src.engine.backends.cpu.stacks import each_matrix, own_scratch
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.backends.signatures import Stacks
from plait._src.engine.ir.types import FLOAT64, DType

COLUMNS_AT_ONCE = 1024
"""Those whose sums so far are in the scratch memory."""
_NARROW = 4
"""Up to this width, one column after another is faster, with its sum in a register."""


def running_sum_library(target: Target, dtype: DType) -> Module:
    module = Module()
    _write_sums(Routine(module, "forwards"), target, dtype, backwards=False)
    _write_sums(Routine(module, "backwards"), target, dtype, backwards=True)
    return module


def _write_sums(routine: Routine, target: Target, dtype: DType, backwards: bool) -> None:
    code = routine.code
    element = element_type(dtype)
    lanes = target.lanes(FLOAT64)
    given = routine.take(Stacks, element)
    sum_element = "double" if dtype.kind == "f" else element
    length, width = given.height, given.width
    totals = Pointer(own_scratch(routine, given, "double").address, sum_element)

    def row_offset(done: Term) -> Term:
        row = length - 1 - done if backwards else done
        return row * width

    with each_matrix(routine, given) as (result, operand, _):
        with code.when(width.test("<=", _NARROW)), code.loop(0, width) as j:
            total = Variable(code.term(0, sum_element))
            with code.loop(0, length) as done:
                place = row_offset(done) + j
                total.set(total.get() + widened(operand.start[place]))
                result.start[place] = narrowed(total.get(), element)
        with code.when(width.test(">", _NARROW)), code.loop(0, width, COLUMNS_AT_ONCE) as first:  # noqa: SIM117
            with code.loop(0, length) as done:
                start = row_offset(done) + first
                for column, mask in vector_loop(code, 0, (width - first).at_most(COLUMNS_AT_ONCE), lanes):
                    so_far = done.test("==", 0).choose(0, (totals + column).load(lanes))
                    sums = so_far + widened((operand.start + start + column).load(lanes, mask))
                    (totals + column).store(sums)
                    (result.start + start + column).store(narrowed(sums, element), mask)
