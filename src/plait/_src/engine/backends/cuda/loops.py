"""Choosing how each loop runs, and writing the kernel for one that is resident."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from plait._src.engine.backends.arguments import Argument, StepStarts
from plait._src.engine.backends.cuda.cards import BLOCK
from plait._src.engine.backends.cuda.formulas import C_TYPES
from plait._src.engine.backends.cuda.fused import largest_nest
from plait._src.engine.backends.cuda.kernels import indented, write_row_function
from plait._src.engine.backends.cuda.library import product_arguments
from plait._src.engine.backends.cuda.passes import WARP
from plait._src.engine.backends.cuda.routine import EXCHANGE_BYTES, SLOTS
from plait._src.engine.backends.cuda.structs import ResidentSteps
from plait._src.engine.backends.cuda.target import Target
from plait._src.engine.backends.records import flattened
from plait._src.engine.backends.signatures import NULL
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.printing import headline
from plait._src.engine.compiler.tasks import Host, Kernel, Loop, Multiply, Task
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.sizes import Extent, typical
from plait._src.engine.ir.types import Array, Space

SEQUENCES = 16
"""Those that an ensemble of blocks takes at a time: the height of a tensor core's tile."""

_COUNTER_SPACING, _MOST_ENSEMBLES = 16, 256
_OWN_WORDS = len(fields(ResidentSteps))
_LONE_BLOCK_WEIGHTS, _LONE_BLOCK_ELEMENTS = 96 << 10, 128
"""A smaller loop is not worth a barrier between blocks."""


@dataclass(frozen=True)
class Resident:
    """One cooperative launch. `blocks` share each step of some sequences, and at most `ensembles` of those run."""

    body: str
    arguments: list[Argument]
    sequences: Extent
    blocks: int
    ensembles: int
    shared_bytes: int
    reason: str


@dataclass(frozen=True)
class Graph:
    """A launch for each task and step, replayed from a CUDA graph."""

    reason: str


@dataclass(frozen=True)
class Stepped:
    """Python runs some of the tasks, and so starts every one."""

    reason: str


@dataclass(frozen=True)
class _SortedLengths:
    axis: Space

    def build(self, geometry: Geometry) -> Array:
        layout = geometry.layout(self.axis)
        return layout.lengths[layout.order]


@dataclass(frozen=True)
class _Counters:
    """Zeros, which each call uploads afresh, for the ensembles' barriers to count from."""

    loop: Loop
    ensembles: int

    def build(self, geometry: Geometry) -> Array:
        sequences = geometry.size(self.loop.space.batch.rows)
        return np.zeros(_COUNTER_SPACING * min(self.ensembles, -(-sequences // SEQUENCES)), np.int64)


def strategy_for(loop: Loop, target: Target, options: Options) -> Resident | Graph | Stepped:
    def graph(cause: str) -> Graph:
        return Graph(f"a CUDA graph with {len(loop.body)} launches a step, because {cause}")

    for task in loop.body:
        if isinstance(task, Host):
            return Stepped(f"stepped from Python, because the host computes {headline(task)}")
    for task in loop.body:
        if not isinstance(task, Kernel) and not (isinstance(task, Multiply) and not task.is_sparse):
            return graph(f"a resident loop cannot compute {headline(task)}")
        if isinstance(task, Multiply) and not isinstance(task.depth * task.width, int):
            return graph(f"the size of the weights in {headline(task)} depends on the data")
    card = target.card
    if not options.runs("resident-loops"):
        return graph("resident-loops is switched off")
    if not card.is_cooperative:
        return graph("this card cannot start blocks together")
    for blocks in _block_counts(loop, card.multiprocessors):
        if (resident := _ResidentWriter(loop, target, blocks).write()).shared_bytes <= card.shared_bytes:
            return resident
    return graph(
        f"its {_weight_bytes(loop) / 2**20:.3g} MiB of weights do not fit the shared memory of"
        f" {card.multiprocessors} blocks, at {card.shared_bytes >> 10} KiB each"
    )


def _weight_bytes(loop: Loop) -> int:
    products = [task for task in loop.body if isinstance(task, Multiply)]
    return sum(typical(x.depth * x.width) * x.result.buffer.type.dtype.itemsize for x in products)


def _block_counts(loop: Loop, multiprocessors: int) -> list[int]:
    """In order of preference. With 16 blocks each sequence has its own; with fewer, more ensembles run at once."""
    widest = max((largest_nest(task) for task in loop.body if isinstance(task, Kernel)), default=0)
    alone = [1] * (_weight_bytes(loop) <= _LONE_BLOCK_WEIGHTS and widest <= _LONE_BLOCK_ELEMENTS)
    if multiprocessors < SEQUENCES:
        return [*alone, 1 << (multiprocessors.bit_length() - 1)]
    return [*alone, *(n for n in (16, 32, 64, 128) if n < multiprocessors), multiprocessors]


class _ResidentWriter:
    """Shared memory holds the exchange of a reduction, the arguments, a product's partial sums, and the weights."""

    def __init__(self, loop: Loop, target: Target, blocks: int) -> None:
        self._loop, self._target, self._blocks = loop, target, blocks
        self._team = BLOCK // max(SEQUENCES // blocks, 1)
        self._arguments: list[Argument] = []
        self._opening: list[str] = []
        self._kept_bytes = self._partial_bytes = 0
        self._has_slots = False

    def write(self) -> Resident:
        loop, tasks, step = self._loop, list(self._loop.body), []
        since_meeting: list[Task] = []
        for number, task in enumerate(tasks):
            if since_meeting and (barrier := _barrier_between(since_meeting, task)):
                step.append(barrier)
                since_meeting = []
            since_meeting.append(task)
            rows = f"ensemble.rows(counter, {loop.body[task]})"
            step.append(self._kernel(task, rows) if isinstance(task, Kernel) else self._product(task, rows, number))
        may_stop = loop.going is not None
        stays_in_blocks = isinstance(tasks[0], Kernel) and isinstance(tasks[-1], Kernel) and not may_stop
        step.append("__syncthreads();" if stays_in_blocks else "ensemble.meet();")
        count = _OWN_WORDS + len(self._arguments)
        partial = EXCHANGE_BYTES + -(-8 * count // 16) * 16
        kept, lag = partial + self._partial_bytes, max(loop.body.values())
        lines = [
            f"i64* const own = (i64*)(shared_memory() + {EXCHANGE_BYTES});",
            f"char *const partial = shared_memory() + {partial}, *const kept = shared_memory() + {kept};",
            f"for (int n = threadIdx.x; n < {count}; n += BLOCK) own[n] = words[n];",
            "__syncthreads();",
            *self._opening,
            "__syncthreads();",
            f"run_ensembles<{loop.direction}, {lag}, {int(may_stop)}>({{own}}, [&](Ensemble& ensemble, i64 counter) {{",
            *indented(step),
            "});",
        ]
        ensembles = SLOTS // SEQUENCES if self._has_slots else _MOST_ENSEMBLES
        own = ResidentSteps(
            starts=StepStarts(loop.space),
            lengths=_SortedLengths(loop.space),
            batch=loop.space.batch.rows,
            barriers=_Counters(loop, ensembles),
            going=loop.going or NULL,
        )
        arguments, shared_bytes = [*flattened(own), *self._arguments], kept + self._kept_bytes
        return Resident(
            "\n".join(lines), arguments, loop.space.batch.rows, self._blocks, ensembles, shared_bytes, self._reason()
        )

    def _reason(self) -> str:
        precisions = sorted({self._target.precision_of(x) for x in self._loop.body if isinstance(x, Multiply)})
        blocks = "one block" if self._blocks == 1 else f"{self._blocks} blocks"
        if not precisions:
            return f"one launch, with {blocks} for every {SEQUENCES} sequences"
        return (
            f"one launch, because the weights fit the shared memory of {blocks} for every {SEQUENCES} sequences,"
            f" at {-(-self._kept_bytes // 1024)} KiB each; products in {' and '.join(precisions)}"
        )

    def _words(self, arguments: list[Argument]) -> str:
        first = _OWN_WORDS + len(self._arguments)
        self._arguments += arguments
        return f"own + {first}"

    def _kernel(self, kernel: Kernel, rows: str) -> str:
        function = write_row_function(kernel, self._team)
        self._has_slots |= function.has_slots
        lines = [
            f"const i64* const words = {self._words(function.arguments)};",
            f"ensemble.for_each_row<{self._team}>({rows}, {function.text});",
        ]
        return "\n".join(["{", *indented(lines), "}"])

    def _product(self, task: Task, rows: str, number: int) -> str:
        assert isinstance(task, Multiply) and isinstance(task.depth, int) and isinstance(task.width, int)
        dtype, name = task.result.buffer.type.dtype, f"Product{number}"
        tiles = max(-(-task.width // (8 * self._blocks)), 1)
        words, kept = self._words(product_arguments(task)), f"({C_TYPES[dtype]}*)(kept + {self._kept_bytes})"
        # These sizes are those of `KeptProduct`.
        self._kept_bytes += 8 * tiles * (-(-task.depth // 32) * 32 + 8) * dtype.itemsize
        self._partial_bytes = max(self._partial_bytes, BLOCK // WARP * 16 * (8 * min(tiles, 8) + 8) * dtype.itemsize)
        self._opening += [
            f"using {name} = KeptProduct<{self._target.unit_of(task)}, {task.depth}, {task.width}, {tiles}>;",
            f"{name}::load({{{words}}}, {kept});",
        ]
        return f"{name}::multiply({{{words}}}, {rows}, {kept}, ({C_TYPES[dtype]}*)partial);"


def _barrier_between(earlier: list[Task], task: Task) -> str:
    """Kernels divide the sequences among the blocks and products divide the columns. `earlier` are all of one kind."""
    if isinstance(earlier[-1], Kernel) and isinstance(task, Kernel):
        return "__syncthreads();"
    written = {access.buffer for other in earlier for access in other.writes}
    are_products = isinstance(earlier[-1], Multiply) and isinstance(task, Multiply)
    return "" if are_products and written.isdisjoint(x.buffer for x in task.reads) else "ensemble.meet();"
