"""What the CPU adds to a schedule: packing each weight matrix once, and the library's scratch memory."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from plait._src.engine.backends.cpu.arcs import room_for_arcs
from plait._src.engine.backends.cpu.dense import OUTER_DEPTH, OUTER_HEIGHT, OUTER_WIDTH, TALLEST_BLOCK
from plait._src.engine.backends.cpu.long_sums import STRETCH
from plait._src.engine.backends.cpu.running_sums import COLUMNS_AT_ONCE
from plait._src.engine.backends.cpu.sorting import sorting_room
from plait._src.engine.backends.cpu.stack_products import PANEL_DEPTH
from plait._src.engine.backends.cpu.sweeps.place import scratch_offsets
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.compiler import stacks
from plait._src.engine.compiler.arcs import SumOverArcs
from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.schedule import Schedule, Step, tasks_of
from plait._src.engine.compiler.sweeps.sweep import Sweep
from plait._src.engine.compiler.tasks import LibraryTask, Multiply, MultiplyTransposed
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.sizes import Atom, Extent, round_up
from plait._src.engine.ir.types import BOOL, FLOAT64, INT64, NONE, DType, Type

ANY_HEIGHT = 1 << 62


@dataclass(eq=False)
class Pack(LibraryTask):
    """Copies a weight matrix into panels."""

    depth: Extent
    width: Extent
    only_height: Extent = ANY_HEIGHT
    """The rows of the product that reads them, if there is just one, and it is in no loop."""


@dataclass(frozen=True)
class _IsLong(Atom):
    """1 if a sum of this many terms needs totals, and otherwise 0."""

    terms: Extent
    typical = 0

    def value(self, geometry: Geometry) -> int:
        return int(geometry.size(self.terms) > STRETCH)

    def parts(self) -> tuple[Extent, ...]:
        return (self.terms,)

    def __str__(self) -> str:
        return f"is_long({self.terms})"


def prepare_products(schedule: Schedule, target: Target) -> None:
    for task in schedule.tasks():
        if isinstance(task, LibraryTask):
            task.scratch, task.totals = _scratch(task, target), _totals(task, target)
        elif isinstance(task, Sweep):
            name, size = f"{task.writes[0].buffer}.private", scratch_offsets(task)[1]
            task.scratch = Buffer(name, Type(BOOL, NONE, (size,)), per_thread=True)
    _add_packs(schedule, target)


def _add_packs(schedule: Schedule, target: Target) -> None:
    """A product's second operand becomes the packed weights. If it may pack them itself, it keeps them as `source`."""
    packs: dict[tuple[Access, Extent, Extent], Pack] = {}
    readers = Counter((x.operands[1], x.depth, x.width) for x in schedule.tasks() if isinstance(x, Multiply))
    steps: list[Step] = []
    for step in schedule.steps:
        for task in tasks_of(step):
            if not isinstance(task, Multiply) or task.is_sparse:
                continue
            dtype = task.result.buffer.type.dtype
            width = round_up(task.width, target.lanes(dtype))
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


def _scratch(task: LibraryTask, target: Target) -> Buffer | None:
    dtype, lanes = task.result.buffer.type.dtype, target.lanes(FLOAT64)
    match task:
        case MultiplyTransposed() if not task.is_sparse:
            panels = _at_most(round_up(task.width, target.lanes(dtype)), OUTER_WIDTH)
            strips = _at_most(round_up(task.depth, target.tile_rows), OUTER_HEIGHT)
            return _for_each_thread(task, "blocks", dtype, OUTER_DEPTH * (panels + strips))
        case stacks.MultiplyStacks():
            return _for_each_thread(task, "panel", dtype, _at_most(task.depth, PANEL_DEPTH) * target.panel(dtype))
        case stacks.SolveSystems():
            pitch = round_up(task.depth, lanes) + round_up(task.width, lanes)
            return _for_each_thread(task, "copy", FLOAT64, task.height * pitch)
        case stacks.FindDeterminants() | stacks.FindCholeskyFactors():
            return _for_each_thread(task, "copy", FLOAT64, task.height * round_up(task.depth, lanes))
        case stacks.FindLargest() | stacks.FindSmallest():
            return _for_each_thread(task, "lists", INT64, sorting_room(task.width))
        case SumOverArcs():
            return _for_each_thread(task, "lanes", dtype, room_for_arcs(task, target.lanes(dtype)))
        case stacks.SumForwards() | stacks.SumBackwards():
            return _for_each_thread(task, "sums", FLOAT64, _at_most(round_up(task.width, lanes), COLUMNS_AT_ONCE))
    return None


def _totals(task: LibraryTask, target: Target) -> Buffer | None:
    """Memory for long sums. It has no elements in a call whose sums are short."""
    if isinstance(task, MultiplyTransposed):
        counts = task.depth if task.is_sparse else 0
        size = _is_long(task.space.rows * task.inner) * (counts + task.depth * task.width)
        return Buffer(f"{task.result.buffer}.totals", Type(FLOAT64, NONE, (size,))) if size != 0 else None
    if isinstance(task, stacks.MultiplyStacks) or (isinstance(task, Multiply) and not task.is_sparse):
        size = _is_long(task.depth) * 2 * TALLEST_BLOCK * target.panel(task.result.buffer.type.dtype)
        return _for_each_thread(task, "totals", FLOAT64, size) if size != 0 else None
    return None


def _is_long(terms: Extent) -> Extent:
    return int(terms > STRETCH) if isinstance(terms, int) else _IsLong(terms).size


def _for_each_thread(task: LibraryTask, name: str, dtype: DType, size: Extent) -> Buffer:
    return Buffer(f"{task.result.buffer}.{name}", Type(dtype, NONE, (size,)), per_thread=True)


def _at_most(extent: Extent, limit: int) -> int:
    return min(extent, limit) if isinstance(extent, int) else limit
