"""Starting a loop on the card, in each of the three ways."""

from __future__ import annotations

from collections.abc import Callable

from plait._src.base.errors import DeviceError
from plait._src.base.memos import cached_property
from plait._src.engine.backends.arguments import Argument, StepStarts
from plait._src.engine.backends.cuda.calls import CardCall, Launch
from plait._src.engine.backends.cuda.cards import Function
from plait._src.engine.backends.cuda.library import routine_for
from plait._src.engine.backends.cuda.linking import KernelLaunch, Launcher, LinkedRoutine, Linker
from plait._src.engine.backends.cuda.loops.choosing import Graph, Strategy
from plait._src.engine.backends.cuda.loops.writing import Resident
from plait._src.engine.backends.cuda.memory import ReturningWord
from plait._src.engine.backends.cuda.structs import ReplayedSteps
from plait._src.engine.backends.records import flattened
from plait._src.engine.backends.signatures import NULL
from plait._src.engine.compiler.tasks import Host, Loop, MatrixTask
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.loops import LoopPlan

_STEPS_IN_GRAPH = 8
_ROWS_OF_A_STEP = 64
"""A graph's grids are fixed when it is recorded, for about this many."""


class _ResidentLoop:
    def __init__(self, plan: Resident, linker: Linker) -> None:
        self._plan, self._card, self._words = plan, linker.card, linker.words(plan.arguments)
        self._find = linker.kernel(plan.body, plan.shared_bytes, threads=plan.threads)

    @cached_property
    def _loaded(self) -> tuple[Function, int]:
        """The function, and how many ensembles the card can run at once. Blocks that waited for others would hang."""
        function, plan = self._find(), self._plan
        if (room := self._card.resident_blocks(function)) < plan.blocks:
            raise DeviceError(
                f"a loop needs {plan.blocks} blocks to run at once, and GPU {self._card.number} has room for {room}",
                hint="With PLAIT_DISABLE=resident-loops, it runs step by step.",
            )
        return function, min(room // plan.blocks, plan.ensembles)

    def __call__(self, geometry: Geometry) -> list[Launch]:
        (function, most), plan = self._loaded, self._plan
        grid = plan.blocks, min(-(-geometry.size(plan.sequences) // plan.height), most)
        if grid[1] == 0:
            return []
        if plan.blocks == 1:
            return [KernelLaunch(function, grid, self._words, 0)]
        return [lambda call: self._card.launch_together(function, grid, call.words_address + self._words)]


class _GraphLoop:
    """The graph is recorded once. Its kernels read their words from a fixed place, and their rows from a counter."""

    def __init__(self, loop: Loop, linker: Linker) -> None:
        self._loop, self._card = loop, linker.card
        self._kernels = [LinkedRoutine(routine_for(task, linker.target), task, linker) for task in loop.body]
        self._advance = linker.kernel("advance({words}, (Progress*)rows);", 0, header="replays.cuh")
        steps = ReplayedSteps(
            starts=StepStarts(loop.space),
            longest=loop.space.longest,
            direction=loop.direction,
            tasks=len(loop.body),
            longest_lag=max(loop.body.values()),
            going=loop.going or NULL,
        )
        words: list[Argument] = flattened(steps)
        # A `Progress` and the `Turn`s of replays.cuh follow. These are offsets in bytes.
        self._progress, self._has_stopped, self._rows = 8 * len(words), 8 * (len(words) + 1), []
        words += [0, 0]
        for lag in loop.body.values():
            self._rows.append(8 * (len(words) + 1))
            words += [lag, 0, 0]
        self._starts = []
        for kernel in self._kernels:
            self._starts.append(8 * len(words))
            words += kernel.arguments
        self._words, self._size = linker.words(words), 8 * len(words)
        self._replay: Callable[[], None] | None = None

    def _record(self, call: CardCall) -> Callable[[], None]:
        self._state, advance = self._card.allocate(self._size), self._advance()
        state = self._state.ptr
        for kernel in self._kernels:
            _ = kernel.function  # Nothing may be loaded while a graph is being recorded.

        def launch_steps() -> None:
            for _ in range(_STEPS_IN_GRAPH):
                self._card.launch(advance, (1, 1), state, state + self._progress)
                for kernel, rows, words in zip(self._kernels, self._rows, self._starts, strict=True):
                    kernel.launch_step(call, _ROWS_OF_A_STEP, state + rows, state + words)

        return self._card.record_graph(launch_steps)

    def __call__(self, call: CardCall) -> None:
        self._replay = self._replay or self._record(call)
        self._card.copy(self._state.ptr, call.words_address + self._words, self._size)
        steps = call.geometry.layout(self._loop.space).longest + max(self._loop.body.values())
        news: ReturningWord | None = None
        for _ in range(0, steps, _STEPS_IN_GRAPH):
            self._replay()
            if self._loop.going is None:
                continue
            # The news is of the replay before, so that the card has this one to run while the host waits for it.
            if news is not None and news.read():
                break
            news = call.parcel.bring_back(self._state.ptr + self._has_stopped)


class _SteppedLoop:
    def __init__(self, loop: Loop, linker: Linker) -> None:
        self._loop, self._starts = loop, linker.layout.slot(StepStarts(loop.space))
        self._hosted = [linker.reserve(x) for x in loop.body if isinstance(x, Host)]
        native = [x for x in loop.body if not isinstance(x, Host)]
        self._kernels = {x: LinkedRoutine(routine_for(x, linker.target), x, linker) for x in native}

    def __call__(self, call: CardCall) -> None:
        loop, layout = self._loop, call.geometry.layout(self._loop.space)
        with call.host.stepping(loop, self._hosted):
            for task, time in LoopPlan(loop.direction, loop.body).steps(layout.longest):
                rows = layout.step(time)
                if isinstance(task, Host):
                    call.host.evaluate(task, rows)
                    continue
                if isinstance(task, MatrixTask) and task.is_sparse:
                    call.host.show_step(task.operands[0].buffer, rows)
                self._kernels[task].launch_step(
                    call, rows.stop - rows.start, int(call.manifest[self._starts]) + 8 * time
                )


def launcher_for_loop(loop: Loop, strategy: Strategy, linker: Linker) -> Launcher:
    if isinstance(strategy, Resident):
        return _ResidentLoop(strategy, linker)
    launch: Launch = _GraphLoop(loop, linker) if isinstance(strategy, Graph) else _SteppedLoop(loop, linker)
    return lambda geometry: [launch]
