"""The arithmetic of an assignment that combines its value with what the target holds."""

from __future__ import annotations

from plait._src.engine.backends.cpu.assembly import Code, Term, element_type, vector_type
from plait._src.engine.backends.cpu.vector_math import apply_function
from plait._src.engine.compiler.expressions import Expression
from plait._src.engine.compiler.tasks import Assignment
from plait._src.engine.ir.primitives.reductions import identity


def function_of(assignment: Assignment) -> str:
    assert assignment.combine is not None
    return assignment.combine


def identity_vector(code: Code, assignment: Assignment, lanes: int) -> Term:
    dtype = assignment.value.dtype
    return code.term(identity(function_of(assignment), dtype), vector_type(element_type(dtype), lanes))


def combined(assignment: Assignment, left: Term, right: Term) -> Term:
    return apply_function(function_of(assignment), left, right)


def accumulated(assignment: Assignment, before: Term, values: dict[Expression, Term]) -> Term:
    """`before`, combined with the assignment's value. A product is added in the instruction that multiplies."""
    if assignment.factors:
        left, right = assignment.factors
        return values[left].times_plus(values[right], before)
    return combined(assignment, before, values[assignment.value])
