"""Choosing how each loop runs."""

from __future__ import annotations

from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import TypeAlias

from plait._src.engine.backends.cuda.cards import BLOCK, WARP
from plait._src.engine.backends.cuda.fused import largest_nest
from plait._src.engine.backends.cuda.loops.columns import SEQUENCES, Columns
from plait._src.engine.backends.cuda.loops.copies import SharedMemory
from plait._src.engine.backends.cuda.loops.division import Division
from plait._src.engine.backends.cuda.loops.writing import Resident, shared_bytes_for_words, write_resident
from plait._src.engine.backends.cuda.target import Target
from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.printing import headline
from plait._src.engine.compiler.schedule import Schedule, Step, users_of_buffers
from plait._src.engine.compiler.tasks import Clear, Host, Kernel, Loop, Multiply, Task
from plait._src.engine.ir.sizes import power_of_two_from, typical
from plait._src.engine.ir.types import NONE

# A loop with no more bytes of weights, and no wider nest, is not worth an exchange between blocks.
_LONE_BLOCK_WEIGHTS = 96 << 10
_LONE_BLOCK_ELEMENTS = 64
_BYTES_WORTH_A_MEETING = 128 << 10
"""A block takes about as long to multiply by so many weights."""


@dataclass(frozen=True)
class Graph:
    """A launch for each task and step, replayed from a CUDA graph."""

    reason: str


@dataclass(frozen=True)
class Stepped:
    """Python runs some of the tasks, and so starts every one."""

    reason: str


Strategy: TypeAlias = Resident | Graph | Stepped


def choose_strategies(schedule: Schedule, target: Target, options: Options) -> dict[Loop, Strategy]:
    """The schedule gets the scratch memory that resident loops need, and the steps that clear it."""
    writers, readers = users_of_buffers(schedule.tasks())
    strategies = {}
    steps: list[Step] = []
    for step in schedule.steps:
        if isinstance(step, Loop):
            buffers = {access.buffer for task in step.body for access in task.writes}
            written_outside = {x for x in buffers if any(task not in step.body for task in writers[x])}
            read_outside = {x for x in buffers if x.external or any(task not in step.body for task in readers[x])}
            strategy = _strategy_for(step, target, options, written_outside, read_outside)
            strategies[step] = strategy
            if isinstance(strategy, Resident) and strategy.exchange:
                first_task, *_ = step.body
                steps.append(Clear(NONE, first_task.location, strategy.exchange.whole(), operands=[], value=0))
        steps.append(step)
    schedule.steps = steps
    return strategies


def _strategy_for(
    loop: Loop, target: Target, options: Options, written_outside: Set[Buffer], read_outside: Set[Buffer]
) -> Strategy:
    for task in loop.body:
        if isinstance(task, Host):
            return Stepped(f"stepped from Python, because the host computes {headline(task)}")
    if obstacle := _why_not_resident(loop, options):
        return _graph(loop, obstacle)
    card = target.card
    products = [task for task in loop.body if isinstance(task, Multiply)]
    room = card.shared_bytes - shared_bytes_for_words(loop)
    widest = max((largest_nest(task) for task in loop.body if isinstance(task, Kernel)), default=0)
    if not products:
        division = Division(loop, target, written_outside, blocks=1)
        memory = SharedMemory(division, height=1, limit=room)
        threads = max(min(power_of_two_from(widest), BLOCK), WARP)
        return write_resident(division, memory, threads, target, read_outside)
    if not card.is_cooperative:
        return _graph(loop, "this card cannot start blocks together")
    weights = sum(typical(task.depth * task.width) * task.result.buffer.type.dtype.itemsize for task in products)
    is_small = weights <= _LONE_BLOCK_WEIGHTS and widest <= _LONE_BLOCK_ELEMENTS
    for blocks in _block_counts(card.multiprocessors, is_small):
        fitting: dict[Division, SharedMemory] = {}
        for division in _divisions(loop, target, written_outside, blocks):
            memory = SharedMemory(division, height=SEQUENCES, limit=room)
            if memory.bytes <= room:
                fitting[division] = memory
        if fitting:
            cheapest = min(fitting, key=_cost)
            return write_resident(cheapest, fitting[cheapest], BLOCK, target, read_outside)
    return _graph(
        loop,
        f"its {weights / 2**20:.3g} MiB of weights do not fit the shared memory of"
        f" {card.multiprocessors} blocks, at {card.shared_bytes >> 10} KiB each",
    )


def _graph(loop: Loop, cause: str) -> Graph:
    return Graph(f"a CUDA graph with {len(loop.body)} launches a step, because {cause}")


def _why_not_resident(loop: Loop, options: Options) -> str | None:
    """On any card."""
    for task in loop.body:
        if isinstance(task, Kernel):
            continue
        if not isinstance(task, Multiply) or task.is_sparse:
            return f"a resident loop cannot compute {headline(task)}"
        if not _has_fixed_sizes(task):
            return f"the sizes in {headline(task)} depend on the data, or are 0"
    if not options.runs("resident-loops"):
        return "resident-loops is switched off"
    return None


def _has_fixed_sizes(task: Multiply) -> bool:
    moves = [move for access in (task.result, *task.operands) for move in (access.offset, *access.strides)]
    sizes = task.inner, task.depth, task.width
    return all(isinstance(extent, int) for extent in (*sizes, *moves)) and 0 not in sizes


def _block_counts(multiprocessors: int, is_small: bool) -> list[int]:
    """In order of preference. With 16 blocks each sequence has its own; with fewer, more ensembles run at once."""
    counts = [*(n for n in (16, 32, 64, 128) if n < multiprocessors), multiprocessors]
    return [1, *counts] if is_small else counts


def _divisions(loop: Loop, target: Target, written_outside: Set[Buffer], blocks: int) -> Iterator[Division]:
    """One for each width that kernels might divide, and one in which they all divide the sequences."""
    kernels = [task for task in loop.body if isinstance(task, Kernel)]
    periods = _fixed_widths(kernels) if blocks > 1 and not loop.has_lags else []
    for period in periods:
        columns = Columns.among(period, blocks)
        chosen: set[Task] = {kernel for kernel in kernels if columns.can_divide(kernel)}
        if not chosen or columns.blocks == 1:
            continue
        best = Division(loop, target, written_outside, columns.blocks, columns, chosen)
        for kernel in kernels:
            if kernel not in chosen:
                continue
            other = Division(loop, target, written_outside, columns.blocks, columns, chosen - {kernel})
            if len(other.meetings) < len(best.meetings):
                best = other
                chosen.remove(kernel)
        yield best
    yield Division(loop, target, written_outside, blocks)


def _fixed_widths(kernels: list[Kernel]) -> list[int]:
    """The extents of their nests' last axes, from the smallest."""
    widths = {nest.domain[-1] for kernel in kernels for nest in kernel.nests if nest.domain}
    return sorted(width for width in widths if isinstance(width, int) and width > 0)


def _cost(division: Division) -> float:
    return len(division.meetings) + division.weight_bytes / _BYTES_WORTH_A_MEETING
