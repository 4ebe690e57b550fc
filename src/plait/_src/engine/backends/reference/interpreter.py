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
    def __init__(self, program: Program) -> None:
        self.program = program

    def __call__(self, inputs: Sequence[Any], geometry: Geometry) -> list[Any]:
        program = self.program
        values: dict[int, Any] = {}
        unread = list(program.use_counts)
        with np.errstate(all="ignore"):
            for item in program.execution_order:
                if isinstance(item, LoopPlan):
                    self._run_loop(item, values, geometry)
                elif isinstance(primitive := program[item].primitive, Input):
                    given = inputs[primitive.position]
                    values[item] = (
                        given.reshape(geometry.array_shape(primitive.type)) if primitive.type.is_dense else given
                    )
                    self.observe(item, values[item], 0, ())
                else:
                    values[item] = self._evaluate(item, values, geometry, None)
                for number in item.lags if isinstance(item, LoopPlan) else [item]:
                    for operand in program.operands(number):
                        unread[operand] -= 1
                        if not unread[operand]:
                            del values[operand]
        self.before_commit(geometry)
        # Copies, because a value may be a view of an input that is about to change.
        outputs = [np.array(values[n], order="C") if program[n].type.is_dense else values[n] for n in program.outputs]
        if changes := [(position, np.array(values[n])) for position, n in program.updates]:
            with holding_signals():
                for position, value in changes:
                    inputs[position][...] = value.reshape(inputs[position].shape)
        return outputs

    def _evaluate(self, number: int, values: dict[int, Any], geometry: Geometry, rows: slice | None) -> Any:
        operands = [(self.program[x].type, values[x]) for x in self.program.operands(number)]
        result = evaluate_rows(self.program[number], operands, geometry, rows)
        self.observe(number, result, rows.start if rows else 0, [value for _, value in operands])
        return result

    def observe(self, number: int, result: Any, first_row: int, operands: Sequence[Any]) -> None:
        """For subclasses: sees each value, or inside a loop each step of one, as it is made."""

    def before_commit(self, geometry: Geometry) -> None:
        """For subclasses: the last chance to raise before any input is updated."""

    def _run_loop(self, loop: LoopPlan[int], values: dict[int, Any], geometry: Geometry) -> None:
        going = next((number for number in loop.lags if isinstance(self.program[number].primitive, Going)), None)
        for number in loop.lags:
            type = self.program[number].type
            # NaN makes a read before its write visible. In a skipped step it would alarm the check for NaNs.
            blank = np.nan if type.dtype.kind == "f" and going is None else 0
            values[number] = np.full(geometry.array_shape(type), blank, type.dtype) if type.is_dense else Steps()
        layout = geometry.layout(type.space)
        first = next(iter(loop.lags))
        for number, time in loop.steps(layout.longest):
            if going is not None and number == first and time and not values[going][layout.step(time - 1)].any():
                break
            rows = layout.step(time)
            key = rows if self.program[number].type.is_dense else rows.start
            values[number][key] = self._evaluate(number, values, geometry, rows)
        for number in loop.lags:
            if isinstance(values[number], Steps):
                values[number] = values[number].joined(self.program[number].type, geometry)
