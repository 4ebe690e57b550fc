"""The tasks that check indices. They stand apart from the kernels that use the indices, and so end no loop."""

from __future__ import annotations

from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.expressions import Apply, Expression, Load, Position
from plait._src.engine.compiler.tasks import Assignment, Statement, Task, Verify
from plait._src.engine.ir.loops import LoopPlan
from plait._src.engine.ir.primitives.indices import CheckedIndices
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import INDEX, INT64, NONE, Type


def verify_indices(program: Program, number: int, ids: Access) -> list[Task]:
    """For a `CheckedIndices`: a statement that sets an error word to 1 if any id is bad, and the task that reads it."""
    node = program[number]
    check = node.primitive
    assert isinstance(check, CheckedIndices)
    given = program[node.operands[0]].type
    word = Buffer(f"v{number}.error", Type(INDEX, NONE, ()))
    every_id = Load(Access.without_rows(ids.buffer, strides=(1,)))
    lowest = -check.count if check.from_end else 0
    is_stray = _is_outside(every_id, lowest, check.count)
    assignment = Assignment(word.whole().with_strides((0,)), is_stray, "max", fresh=True)
    unused = Buffer(f"v{number}.checked", node.type).whole()
    loops = [step for step in program.execution_order if isinstance(step, LoopPlan)]
    backwards = any(number in loop.lags and loop.direction < 0 for loop in loops)
    return [
        Statement(NONE, node.location, (given.space.rows * given.size,), assignment),
        Verify(given.space, node.location, unused, [ids, word.whole()], node, [given, word.type], backwards),
    ]


def _is_outside(ids: Expression, low: Extent, high: Extent) -> Expression:
    """1 or 0. A NaN is outside."""
    if ids.dtype.kind != "f" and ids.dtype != INT64:
        ids = Apply("cast", (ids,), INT64)
    dtype = ids.dtype
    above_low = Apply("greater_equal", (ids, Position(low, (0,), dtype)), dtype)
    below_high = Apply("less", (ids, Position(high, (0,), dtype)), dtype)
    inside = Apply("cast", (Apply("mul", (above_low, below_high), dtype),), INDEX)
    return Apply("equal", (inside, Position(0, (0,), INDEX)), INDEX)
