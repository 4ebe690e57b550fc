"""A recurrence as one Scan.

All sequences take every step of the padded axis. A delay that reaches outside its own sequence is masked, so a
backward recurrence starts afresh at the end of each.
"""

from __future__ import annotations

from collections.abc import Mapping

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.loops import LoopPlan
from plait._src.engine.ir.primitives.maps import Map
from plait._src.engine.ir.primitives.rows import shift_of
from plait._src.engine.ir.primitives.shapes import Broadcast, Reshape
from plait._src.engine.ir.primitives.sources import Fill
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.types import BATCH
from plait._src.formats.onnx.export.axes import Axes
from plait._src.formats.onnx.export.elements import within_rows
from plait._src.formats.onnx.export.refusals import refusing
from plait._src.formats.onnx.export.tensors import Scope, Tensor, stored_as

LONGEST_DELAY = 10_000
"""Each step of a delay inside a recurrence is one state of the Scan."""


class Loop:
    """A member that lags behind the loop's counter reads its sequences from that many steps later."""

    def __init__(self, axes: Axes, program: Program, plan: LoopPlan[int], outside: Mapping[int, Tensor]) -> None:
        self._axes, self._program, self._plan, self._outside = axes, program, plan, outside
        self._space, self._longest_lag = program[next(iter(plan.lags))].type.space, max(plan.lags.values())
        self._body = Scope(is_body=True)
        self._current: dict[int, Tensor] = {}
        self._scanned: dict[tuple[str, int], tuple[Tensor, Tensor]] = {}
        self._earlier: dict[tuple[int, str], tuple[Tensor, list[Tensor]]] = {}
        """For a member and an initial value: that value, and the member as it was 1, 2, ... counts ago."""

    def run(self) -> dict[int, Tensor]:
        """The members that are read outside the loop, over all steps."""
        program, lags = self._program, self._plan.lags
        for member in lags:
            if member not in self._current:
                with refusing(program[member].location):
                    self._current[member] = self._member(member)
        states = [
            (initial, state, newer)
            for (member, _), (initial, chain) in self._earlier.items()
            for state, newer in zip(chain, [self._whole(member), *chain], strict=False)
        ]
        if not self._scanned:
            self._at_step(self._axes.time(self._space), 0, 0)
        wanted = [x for x in lags if x in program.roots or any(y not in lags for y in program.readers[x])]
        emitted, backwards = [self._whole(member) for member in wanted], self._plan.direction < 0
        results = self._axes.graph.scan(self._body, states, list(self._scanned.values()), emitted, backwards)
        width = self._axes[self._space].width
        starts = [self._margins(lags[member])[0] for member in wanted]
        return {x: y.slice(0, start, start + width) for x, y, start in zip(wanted, results, starts, strict=True)}

    def _whole(self, member: int) -> Tensor:
        type = self._program[member].type
        return self._current[member].cast(stored_as(type.dtype)).expand((BATCH.rows, *type.shape))

    def _margins(self, lag: int) -> tuple[int, int]:
        """How many counts a member idles before the first step of the axis, and after the last."""
        return (lag, self._longest_lag - lag) if self._plan.direction > 0 else (self._longest_lag - lag, lag)

    def _at_step(self, x: Tensor, rank: int, lag: int) -> Tensor:
        if len(x.shape) < rank + 2:
            return x
        if (x.name, lag) not in self._scanned:
            steps = x.expand((self._axes[self._space].width, *x.shape[1:])).pad(0, *self._margins(lag))
            self._scanned[x.name, lag] = steps, x.graph.parameter(self._body, x.dtype, x.shape[1:])
        return self._scanned[x.name, lag][1]

    def _read(self, reader: int, operand: int, steps: int = 0, initial: Tensor | None = None) -> Tensor:
        lags, type, graph = self._plan.lags, self._program[operand].type, self._axes.graph
        if operand not in lags:
            return self._at_step(self._outside[operand], len(type.shape), lags[reader])
        if not (age := lags[reader] + self._plan.direction * steps - lags[operand]):
            return self._current[operand].cast(stored_as(type.dtype))
        if age > LONGEST_DELAY:
            raise UnsupportedError(f"a recurrence with a delay of more than {LONGEST_DELAY:,} steps")
        initial = (initial or graph.constant(0, stored_as(type.dtype))).expand((BATCH.rows, *type.shape))
        _, chain = self._earlier.setdefault((operand, initial.name), (initial, []))
        chain += [graph.parameter(self._body, initial.dtype, initial.shape) for _ in range(age - len(chain))]
        return chain[age - 1]

    def _member(self, member: int) -> Tensor:
        node = self._program[member]
        if steps := shift_of(node.primitive):
            return self._delay(member, steps)
        types = [self._program[x].type for x in node.operands]
        return within_rows(node.primitive, [self._read(member, x) for x in node.operands], types, node.type)

    def _delay(self, member: int, steps: int) -> Tensor:
        node, chooser = self._program[member], self._chooser_of_initial(member, steps)
        dtype, rank = stored_as(node.type.dtype), len(node.type.shape)
        initial = self._axes.graph.constant(0, dtype)
        if chooser is not None:
            initial = self._outside[self._program[chooser].operands[2]].cast(dtype)
        x = self._read(member, node.operands[0], steps, initial)
        starts_with_scan = self._plan.direction > 0 or not self._axes[self._space].is_ragged
        if self._longest_lag or not starts_with_scan:
            exists = self._axes.has_frame(self._space, steps).expand((*self._axes.lead(self._space)[:1], 1))
            x = x.where(self._at_step(exists.trailed(rank), rank, self._plan.lags[member]), initial)
        if chooser is not None:
            self._current[chooser] = x
        return x

    def _chooser_of_initial(self, shift: int, steps: int) -> int | None:
        """The select that alone reads a shift and gives it a fixed initial state, which the Scan can start from."""
        program = self._program
        reader = program[number := program.readers[shift][0]]
        if program.use_counts[shift] != 1 or reader.primitive != Map("select") or reader.operands[1] != shift:
            return None
        condition, initial = program[reader.operands[0]], self._outside.get(reader.operands[2])
        while isinstance(condition.primitive, Broadcast | Reshape):
            condition = program[condition.operands[0]]
        if shift_of(condition.primitive) != steps or initial is None or len(initial.shape) > len(reader.type.shape) + 1:
            return None
        ones = program[condition.operands[0]].primitive
        return number if isinstance(ones, Fill) and ones.value else None
