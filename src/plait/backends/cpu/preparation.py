"""What the CPU adds to a schedule: packing each weight matrix once, and scratch memory for weight gradients."""

from __future__ import annotations

from dataclasses import dataclass

from plait.backends.cpu.dense import OUTER_DEPTH, OUTER_HEIGHT, OUTER_WIDTH
from plait.backends.cpu.target import Target
from plait.compiler.buffers import Access, Buffer
from plait.compiler.schedule import Schedule, Step, tasks_of
from plait.compiler.tasks import Call, Multiply, MultiplyTransposed
from plait.ir.sizes import Extent, round_up
from plait.ir.types import NONE, Type


@dataclass(eq=False)
class Pack(Call):
    """Copies a weight matrix into panels."""

    depth: Extent
    width: Extent


def prepare_products(schedule: Schedule, target: Target) -> None:
    packed: dict[tuple[Access, Extent, Extent], Access] = {}
    steps: list[Step] = []
    for step in schedule.steps:
        for task in tasks_of(step):
            if not isinstance(task, Multiply | MultiplyTransposed) or task.is_sparse:
                continue
            dtype = task.result.buffer.type.dtype
            width = round_up(task.width, target.lanes(dtype))
            if isinstance(task, MultiplyTransposed):
                size = OUTER_DEPTH * (
                    _at_most(width, OUTER_WIDTH) + _at_most(round_up(task.depth, target.tile_rows), OUTER_HEIGHT)
                )
                task.scratch = Buffer(f"{task.result.buffer}.blocks", Type(dtype, NONE, (size,)), per_thread=True)
                continue
            weights = task.operands[1]
            if (key := (weights, task.depth, task.width)) not in packed:
                packed[key] = Buffer(f"packed{len(packed)}", Type(dtype, NONE, (task.depth, width))).whole()
                steps.append(Pack(NONE, task.location, packed[key], [weights], task.depth, task.width))
            task.operands[1] = packed[key]
        steps.append(step)
    schedule.steps = steps


def _at_most(extent: Extent, limit: int) -> int:
    return min(extent, limit) if isinstance(extent, int) else limit
