"""Runs a program by calling each primitive's NumPy meaning."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from plait._src.base.interrupts import holding_signals
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.hosting import Steps, evaluate_rows
from plait._src.engine.ir.loops import LoopPlan
from plait._src.engine.ir.primitives.sources import Input
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.stopping import Going


class Interpreter:
    """Calling it gives the program's outputs, and writes the updates into the inputs."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def __call__(self, inputs: Sequence[Any], geometry: Geometry) -> list[Any]:
        program = self.program
        values: dict[int, Any] = {}
        reads_left = list(program.use_counts)
        with np.errstate(all="ignore"):
            for item in program.execution_order:
                if isinstance(item, LoopPlan):
                    self._run_loop(item, values, geometry)
                    finished = list(item.lags)
                else:
                    values[item] = self._whole_value(item, inputs, values, geometry)
                    finished = [item]
                for number in finished:
                    for operand in program.operands(number):
                        reads_left[operand] -= 1
                        if reads_left[operand] == 0:
                            del values[operand]
        self.before_commit(geometry)
        # Copies, because a value may be a view of an input that is about to change.
        outputs = [np.array(values[n], order="C") if program[n].type.is_dense else values[n] for n in program.outputs]
        if changes := [(position, np.array(values[n])) for position, n in program.updates]:
            with holding_signals():
                for position, value in changes:
                    inputs[position][...] = value.reshape(inputs[position].shape)
        return outputs

    def _whole_value(self, number: int, inputs: Sequence[Any], values: dict[int, Any], geometry: Geometry) -> Any:
        primitive = self.program[number].primitive
        if not isinstance(primitive, Input):
            return self._evaluate(number, values, geometry, rows=None)
        value = inputs[primitive.position]
        if primitive.type.is_dense:
            value = value.reshape(geometry.array_shape(primitive.type))
        self.observe(number, value, first_row=0, operands=())
        return value

    def _evaluate(self, number: int, values: dict[int, Any], geometry: Geometry, rows: slice | None) -> Any:
        operands = [(self.program[x].type, values[x]) for x in self.program.operands(number)]
        result = evaluate_rows(self.program[number], operands, geometry, rows)
        first_row = 0 if rows is None else rows.start
        self.observe(number, result, first_row, [value for _, value in operands])
        return result

    def observe(self, number: int, result: Any, first_row: int, operands: Sequence[Any]) -> None:
        """For subclasses: sees each value, or inside a loop each step of one, as it is made."""

    def before_commit(self, geometry: Geometry) -> None:
        """For subclasses: the last chance to raise before any input is updated."""

    def _run_loop(self, loop: LoopPlan[int], values: dict[int, Any], geometry: Geometry) -> None:
        members = list(loop.lags)
        going = self._going_among(members)
        for number in members:
            type = self.program[number].type
            # NaN makes a read before its write visible. In a skipped step it would alarm the check for NaNs.
            blank = np.nan if type.dtype.kind == "f" and going is None else 0
            values[number] = np.full(geometry.array_shape(type), blank, type.dtype) if type.is_dense else Steps()
        layout = geometry.layout(self.program[members[0]].type.space)
        for number, time in loop.steps(layout.longest):
            begins_later_step = number == members[0] and time > 0
            if going is not None and begins_later_step and not values[going][layout.step(time - 1)].any():
                break
            rows = layout.step(time)
            key = rows if self.program[number].type.is_dense else rows.start
            values[number][key] = self._evaluate(number, values, geometry, rows)
        for number in members:
            if isinstance(values[number], Steps):
                values[number] = values[number].joined(self.program[number].type, geometry)

    def _going_among(self, members: list[int]) -> int | None:
        """The node that says whether a loop's sequences go on, if the loop may end early."""
        for number in members:
            if isinstance(self.program[number].primitive, Going):
                return number
        return None
