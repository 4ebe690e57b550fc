"""What the CPU adds to a schedule: packing each weight matrix once, and the library's scratch memory."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from plait._src.engine.backends.cpu.arcs import room_for_arcs
from plait._src.engine.backends.cpu.dense import OUTER_DEPTH, OUTER_HEIGHT, OUTER_WIDTH, TALLEST_BLOCK
from plait._src.engine.backends.cpu.long_sums import SEGMENT
from plait._src.engine.backends.cpu.running_sums import COLUMNS_AT_ONCE
from plait._src.engine.backends.cpu.sorting import sorting_room
from plait._src.engine.backends.cpu.stack_products import PANEL_DEPTH
from plait._src.engine.backends.cpu.sweeps.place import scratch_layout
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
        return 1 if geometry.size(self.terms) > SEGMENT else 0

    def parts(self) -> tuple[Extent, ...]:
        return (self.terms,)

    def __str__(self) -> str:
        return f"is_long({self.terms})"


def prepare_products(schedule: Schedule, target: Target) -> None:
    for task in schedule.tasks():
        if isinstance(task, LibraryTask):
            task.scratch = _scratch(task, target)
            task.totals = _totals(task, target)
        elif isinstance(task, Sweep):
            name = f"{task.writes[0].buffer}.private"
            size = scratch_layout(task).size
            task.scratch = Buffer(name, Type(BOOL, NONE, (size,)), per_thread=True)
    _add_packs(schedule, target)


class _WeightMatrix(NamedTuple):
    """Products with an equal one share its packed copy."""

    access: Access
    depth: Extent
    width: Extent

    @staticmethod
    def of(task: Multiply) -> _WeightMatrix:
        return _WeightMatrix(task.operands[1], task.depth, task.width)


def _add_packs(schedule: Schedule, target: Target) -> None:
    """A product's second operand becomes the packed weights. If it may pack them itself, it keeps them as `source`."""
    packs: dict[_WeightMatrix, Pack] = {}
    readers = Counter(_WeightMatrix.of(task) for task in schedule.tasks() if isinstance(task, Multiply))
    steps: list[Step] = []
    for step in schedule.steps:
        for task in tasks_of(step):
            if not isinstance(task, Multiply) or task.is_sparse:
                continue
            weights = _WeightMatrix.of(task)
            if weights not in packs:
                pack = _pack_for(task, f"packed{len(packs)}", target)
                packs[weights] = pack
                steps.append(pack)
                is_outside_loops = task is step
                if is_outside_loops and readers[weights] == 1:
                    pack.only_height = task.space.rows * task.inner
                    task.source = weights.access
            task.operands[1] = packs[weights].result
        steps.append(step)
    schedule.steps = steps


def _pack_for(task: Multiply, name: str, target: Target) -> Pack:
    dtype = task.result.buffer.type.dtype
    padded_width = round_up(task.width, target.lanes(dtype))
    packed = Buffer(name, Type(dtype, NONE, (task.depth, padded_width)))
    return Pack(NONE, task.location, packed.whole(), [task.operands[1]], task.depth, task.width)


def _scratch(task: LibraryTask, target: Target) -> Buffer | None:
    dtype = task.result.buffer.type.dtype
    lanes = target.lanes(FLOAT64)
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
        size = _if_long(task.space.rows * task.inner, counts + task.depth * task.width)
        return Buffer(f"{task.result.buffer}.totals", Type(FLOAT64, NONE, (size,))) if size != 0 else None
    if isinstance(task, stacks.MultiplyStacks) or (isinstance(task, Multiply) and not task.is_sparse):
        size = _if_long(task.depth, 2 * TALLEST_BLOCK * target.panel(task.result.buffer.type.dtype))
        return _for_each_thread(task, "totals", FLOAT64, size) if size != 0 else None
    return None


def _if_long(terms: Extent, size: Extent) -> Extent:
    """`size` if a sum of this many terms needs totals, and otherwise 0."""
    if isinstance(terms, int):
        return size if terms > SEGMENT else 0
    return _IsLong(terms).size * size


def _for_each_thread(task: LibraryTask, name: str, dtype: DType, size: Extent) -> Buffer:
    return Buffer(f"{task.result.buffer}.{name}", Type(dtype, NONE, (size,)), per_thread=True)


def _at_most(extent: Extent, limit: int) -> int:
    """A bound for `min(extent, limit)` that holds in every call."""
    return min(extent, limit) if isinstance(extent, int) else limit
