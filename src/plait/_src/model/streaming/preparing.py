"""Rewriting a program so that whatever looks back over a whole sequence is a recurrence, which needs no history."""

from __future__ import annotations

from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.primitives.custom import CustomDerivative
from plait._src.engine.ir.primitives.reductions import ReduceRows, identity
from plait._src.engine.ir.primitives.rows import DefineAxis
from plait._src.engine.ir.primitives.sources import RowIndex
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import Copier, reopen, rewrite
from plait._src.engine.ir.selections import Patterned, StepOf
from plait._src.engine.ir.tables import Frame, Origin, Owner, Time
from plait._src.engine.ir.types import INDEX, INT64, Space, Type
from plait._src.engine.ir.value import Value
from plait._src.model.streaming.choices import LastCopy, chosen_along, is_chosen


def prepared(program: Program) -> tuple[Program, list[Space]]:
    """The program, and its chosen axes. The condition of each follows the program's own outputs."""
    copy = reopen(program)
    conditions = {
        primitive.axis: copy[program.operands(number)[0]]
        for number in program.definitions
        if isinstance(primitive := program[number].primitive, DefineAxis) and is_chosen(primitive.axis)
    }
    # The list grows, since a pattern may itself be worked out on chosen axes.
    for node in copy.build.nodes:
        for axis in chosen_along(node.type.space):
            if axis not in conditions and isinstance(axis.rule, Patterned):
                conditions[axis] = _pattern(copy.build, axis.rule)
    return rewrite(copy.build.finish([*copy.outputs, *conditions.values()]), _running), list(conditions)


def _pattern(build: Builder, rule: Patterned) -> Value:
    values: list[Value] = []
    with build.at(rule.location):
        for primitive, operands, _ in rule.counts:
            values.append(build.apply(primitive, *(values[n] for n in operands)))
    return values[-1]


def _running(copy: Copier, number: int) -> Value | None:
    node, build = copy.program[number], copy.build
    match node.primitive:
        case CustomDerivative():  # What only a derivative would read must not be kept waiting.
            return copy[node.operands[0]]
        case DefineAxis(axis) if is_chosen(axis):
            return copy[node.operands[0]]
        case RowIndex(Time(axis)):
            return _steps(build, axis).cast(INDEX)
        case RowIndex(StepOf(Origin() as origin)):
            return _steps(build, origin.source).gather_rows(origin).cast(INDEX)
        case ReduceRows(function, Owner(axis)):
            x, last = copy[node.operands[0]], Frame(axis, -1)
            ones = build.fill(1, x.type.with_shape(()))
            so_far = _accumulated(function, x, ones.shift(1))
            return ones.gather_rows(last).select(so_far.gather_rows(last), identity(function, x.dtype))
        case ReduceRows("add", Origin(axis) as origin) if is_chosen(axis):
            x, steps = copy[node.operands[0]], _steps(build, origin.source).gather_rows(origin)
            is_repeat = steps.map("equal", steps.shift(1)).cast(x.dtype)
            return _accumulated("add", x, is_repeat).gather_rows(LastCopy(axis))
    return None


def _accumulated(function: str, x: Value, continues: Value) -> Value:
    so_far = x.build.declare(x.type)
    x.build.define(so_far, x.map(function, continues.select(so_far.shift(1), identity(function, x.dtype))))
    return so_far


def _steps(build: Builder, axis: Space) -> Value:
    ones = build.fill(1, Type(INT64, axis, ()))
    return _accumulated("add", ones, ones) - 1
