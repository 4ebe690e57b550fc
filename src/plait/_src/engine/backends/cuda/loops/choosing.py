"""Choosing how each loop runs."""

from __future__ import annotations

from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import TypeAlias

from plait._src.engine.backends.cuda.cards import BLOCK
from plait._src.engine.backends.cuda.fused import largest_nest
from plait._src.engine.backends.cuda.loops.columns import SEQUENCES, Columns
from plait._src.engine.backends.cuda.loops.copies import SharedMemory
from plait._src.engine.backends.cuda.loops.division import Division
from plait._src.engine.backends.cuda.loops.writing import Resident, shared_bytes_for_words, write_resident
from plait._src.engine.backends.cuda.passes import WARP, power_of_two_from
from plait._src.engine.backends.cuda.target import Target
from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.printing import headline
from plait._src.engine.compiler.schedule import Schedule, Step, users_of_buffers
from plait._src.engine.compiler.tasks import Clear, Host, Kernel, Loop, Multiply, Task
from plait._src.engine.ir.sizes import typical
from plait._src.engine.ir.types import NONE

_LONE_BLOCK_WEIGHTS, _LONE_BLOCK_ELEMENTS = 96 << 10, 64
"""A smaller loop is not worth an exchange between blocks."""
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
    for loop in schedule.steps:
        if isinstance(loop, Loop):
            buffers = {access.buffer for task in loop.body for access in task.writes}
            written = {x for x in buffers if any(task not in loop.body for task in writers[x])}
            read = {x for x in buffers if x.external or any(task not in loop.body for task in readers[x])}
            strategy = strategies[loop] = _strategy_for(loop, target, options, written, read)
            if isinstance(strategy, Resident) and strategy.exchange:
                steps.append(Clear(NONE, next(iter(loop.body)).location, strategy.exchange.whole(), [], 0))
        steps.append(loop)
    schedule.steps = steps
    return strategies


def _strategy_for(
    loop: Loop, target: Target, options: Options, written_outside: Set[Buffer], read_outside: Set[Buffer]
) -> Strategy:
    def graph(cause: str) -> Graph:
        return Graph(f"a CUDA graph with {len(loop.body)} launches a step, because {cause}")

    for task in loop.body:
        if isinstance(task, Host):
            return Stepped(f"stepped from Python, because the host computes {headline(task)}")
    for task in loop.body:
        if not isinstance(task, Kernel) and not (isinstance(task, Multiply) and not task.is_sparse):
            return graph(f"a resident loop cannot compute {headline(task)}")
        if isinstance(task, Multiply) and not _has_fixed_sizes(task):
            return graph(f"the sizes in {headline(task)} depend on the data, or are 0")
    if not options.runs("resident-loops"):
        return graph("resident-loops is switched off")
    card, products = target.card, [task for task in loop.body if isinstance(task, Multiply)]
    room = card.shared_bytes - shared_bytes_for_words(loop)
    widest = max((largest_nest(task) for task in loop.body if isinstance(task, Kernel)), default=0)
    if not products:
        division, threads = Division(loop, target, written_outside, 1), max(min(power_of_two_from(widest), BLOCK), WARP)
        return write_resident(division, SharedMemory(division, 1, room), 1, threads, target, read_outside)
    if not card.is_cooperative:
        return graph("this card cannot start blocks together")
    weights = sum(typical(x.depth * x.width) * x.result.buffer.type.dtype.itemsize for x in products)
    is_small = weights <= _LONE_BLOCK_WEIGHTS and widest <= _LONE_BLOCK_ELEMENTS
    for blocks in _block_counts(card.multiprocessors, is_small):
        plans = [(x, SharedMemory(x, SEQUENCES, room)) for x in _divisions(loop, target, written_outside, blocks)]
        if fitting := [(division, memory) for division, memory in plans if memory.bytes <= room]:
            division, memory = min(fitting, key=lambda plan: _cost(plan[0]))
            return write_resident(division, memory, SEQUENCES, BLOCK, target, read_outside)
    return graph(
        f"its {weights / 2**20:.3g} MiB of weights do not fit the shared memory of"
        f" {card.multiprocessors} blocks, at {card.shared_bytes >> 10} KiB each"
    )


def _has_fixed_sizes(task: Multiply) -> bool:
    places = [x for access in (task.result, *task.operands) for x in (access.offset, *access.strides)]
    sizes = task.inner, task.depth, task.width
    return all(isinstance(x, int) for x in (*sizes, *places)) and 0 not in sizes


def _block_counts(multiprocessors: int, is_small: bool) -> list[int]:
    """In order of preference. With 16 blocks each sequence has its own; with fewer, more ensembles run at once."""
    counts = [*(n for n in (16, 32, 64, 128) if n < multiprocessors), multiprocessors]
    return [1, *counts] if is_small else counts


def _divisions(loop: Loop, target: Target, written_outside: Set[Buffer], blocks: int) -> Iterator[Division]:
    """One for each width that kernels might divide, and one in which they all divide the sequences."""
    kernels = [task for task in loop.body if isinstance(task, Kernel)]
    widths = {nest.domain[-1] for kernel in kernels for nest in kernel.nests if nest.domain}
    may_divide = blocks > 1 and not any(loop.body.values())
    for period in sorted(x for x in widths if may_divide and isinstance(x, int) and x > 0):
        columns = Columns.among(period, blocks)
        chosen: set[Task] = {kernel for kernel in kernels if columns.can_divide(kernel)}
        if not chosen or columns.blocks == 1:
            continue
        best = Division(loop, target, written_outside, columns.blocks, columns, chosen)
        for kernel in filter(chosen.__contains__, kernels):
            other = Division(loop, target, written_outside, columns.blocks, columns, chosen - {kernel})
            if len(other.meetings) < len(best.meetings):
                best = other
                chosen.remove(kernel)
        yield best
    yield Division(loop, target, written_outside, blocks)


def _cost(division: Division) -> float:
    return len(division.meetings) + sum(x.weight_bytes for x in division.products) / _BYTES_WORTH_A_MEETING
