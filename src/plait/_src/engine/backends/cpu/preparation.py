"""What the CPU adds to a schedule: packing each weight matrix once, and scratch memory for weight gradients."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from plait._src.engine.backends.cpu.dense import OUTER_DEPTH, OUTER_HEIGHT, OUTER_WIDTH
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.schedule import Schedule, Step, tasks_of
from plait._src.engine.compiler.tasks import Call, Multiply, MultiplyTransposed
from plait._src.engine.ir.sizes import Extent, round_up
from plait._src.engine.ir.types import NONE, Type

ANY_HEIGHT = 1 << 62


@dataclass(eq=False)
class Pack(Call):
    """Copies a weight matrix into panels."""

    depth: Extent
    width: Extent
    only_height: Extent = ANY_HEIGHT
    """The rows of the product that reads them, if there is just one, and it is in no loop."""


def prepare_products(schedule: Schedule, target: Target) -> None:
    """A product's second operand becomes the packed weights. If it may pack them itself, it keeps them as `source`."""
    packs: dict[tuple[Access, Extent, Extent], Pack] = {}
    readers = Counter((x.operands[1], x.depth, x.width) for x in schedule.tasks() if isinstance(x, Multiply))
    steps: list[Step] = []
    for step in schedule.steps:
        for task in tasks_of(step):
            if not isinstance(task, Multiply | MultiplyTransposed) or task.is_sparse:
                continue
            dtype = task.result.buffer.type.dtype
            width = round_up(task.width, target.lanes(dtype))
            if not isinstance(task, Multiply):
                size = OUTER_DEPTH * (
                    _at_most(width, OUTER_WIDTH) + _at_most(round_up(task.depth, target.tile_rows), OUTER_HEIGHT)
                )
                task.scratch = Buffer(f"{task.result.buffer}.blocks", Type(dtype, NONE, (size,)), per_thread=True)
                continue
            weights = task.operands[1]
            if (key := (weights, task.depth, task.width)) not in packs:
                packed = Buffer(f"packed{len(packs)}", Type(dtype, NONE, (task.depth, width))).whole()
                steps.append(
                    packs.setdefault(key, Pack(NONE, task.location, packed, [weights], task.depth, task.width))
                )
                if task is step and readers[key] == 1:
                    packs[key].only_height, task.source = task.space.rows * task.inner, weights
            task.operands[1] = packs[key].result
        steps.append(step)
    schedule.steps = steps


def _at_most(extent: Extent, limit: int) -> int:
    return min(extent, limit) if isinstance(extent, int) else limit
