"""Starting a loop on the card, in each of the three ways.

A resident loop's launch is cooperative, with no more blocks than the driver says can be resident. In a graph of steps,
the kernels find their rows through a counter on the card.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from plait._src.base.errors import DeviceError
from plait._src.base.memos import cached_property
from plait._src.engine.backends.arguments import Argument, StepStarts
from plait._src.engine.backends.cuda.calls import CardCall, Launch
from plait._src.engine.backends.cuda.cards import WORD_BYTES, LoadedFunction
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
        self._plan = plan
        self._card = linker.card
        self._words = linker.words(plan.arguments)
        self._find = linker.kernel(plan.body, plan.shared_bytes, threads=plan.threads)

    @cached_property
    def _loaded(self) -> tuple[LoadedFunction, int]:
        """The function, and how many ensembles the card can run at once. Blocks that waited for others would hang."""
        plan = self._plan
        function = self._find()
        room = self._card.resident_blocks(function)
        if room < plan.blocks:
            raise DeviceError(
                f"a loop needs {plan.blocks} blocks to run at once, and GPU {self._card.number} has room for {room}",
                hint="With PLAIT_DISABLE=resident-loops, it runs step by step.",
            )
        return function, min(room // plan.blocks, plan.ensembles)

    def __call__(self, geometry: Geometry) -> list[Launch]:
        plan = self._plan
        function, most_ensembles = self._loaded
        ensembles = min(-(-geometry.size(plan.sequences) // plan.height), most_ensembles)
        if ensembles == 0:
            return []
        grid = plan.blocks, ensembles
        if plan.blocks == 1:
            return [KernelLaunch(function, grid, self._words, rows=0)]
        return [lambda call: self._card.launch_together(function, grid, call.words_address + self._words)]


class _GraphKernel(NamedTuple):
    """The offsets of its range of `rows` and of its `words` are in bytes, within the state of a `_GraphLoop`."""

    routine: LinkedRoutine
    rows: int
    words: int


class _GraphLoop:
    """The graph is recorded once. Its kernels read their words from a fixed place, and their rows from a counter.

    That place is the loop's state. It holds the words of `ReplayedSteps`; then a `Progress` and a `Turn` for each task,
    as replays.cuh declares them; and then each task's words.
    """

    def __init__(self, loop: Loop, linker: Linker) -> None:
        self._loop = loop
        self._card = linker.card
        self._longest_lag = max(loop.body.values())
        routines = [LinkedRoutine(routine_for(task, linker.target), task, linker) for task in loop.body]
        self._advance = linker.kernel("advance({words}, (Progress*)rows);", shared_bytes=0, header="replays.cuh")
        steps = ReplayedSteps(
            starts=StepStarts(loop.space),
            longest=loop.space.longest,
            direction=loop.direction,
            tasks=len(loop.body),
            longest_lag=self._longest_lag,
            going=loop.going or NULL,
        )
        words: list[Argument] = flattened(steps)

        def append(*arguments: Argument) -> int:
            """Returns their offset in bytes."""
            offset = WORD_BYTES * len(words)
            words.extend(arguments)
            return offset

        self._progress = append(0)
        self._stop_flag_offset = append(0)
        ranges = []
        for lag in loop.body.values():
            append(lag)
            ranges.append(append(0, 0))
        self._kernels = []
        for routine, rows in zip(routines, ranges, strict=True):
            self._kernels.append(_GraphKernel(routine, rows, words=append(*routine.arguments)))
        self._words = linker.words(words)
        self._state_bytes = WORD_BYTES * len(words)
        self._replay: Callable[[], None] | None = None

    def _record(self, call: CardCall) -> Callable[[], None]:
        self._state = self._card.allocate(self._state_bytes)
        state = self._state.ptr
        # Nothing may be loaded while a graph is being recorded.
        advance = self._advance()
        for kernel in self._kernels:
            _ = kernel.routine.function

        def launch_steps() -> None:
            for _ in range(_STEPS_IN_GRAPH):
                self._card.launch(advance, grid=(1, 1), words=state, rows=state + self._progress)
                for kernel in self._kernels:
                    kernel.routine.launch_step(call, _ROWS_OF_A_STEP, state + kernel.rows, state + kernel.words)

        return self._card.record_graph(launch_steps)

    def __call__(self, call: CardCall) -> None:
        if self._replay is None:
            self._replay = self._record(call)
        self._card.copy(self._state.ptr, call.words_address + self._words, self._state_bytes)
        steps = call.geometry.layout(self._loop.space).longest + self._longest_lag
        news: ReturningWord | None = None
        for _ in range(0, steps, _STEPS_IN_GRAPH):
            self._replay()
            if self._loop.going is None:
                continue
            # The news is of the replay before, so that the card has this one to run while the host waits for it.
            if news is not None and news.read():
                break
            news = call.parcel.bring_back(self._state.ptr + self._stop_flag_offset)


class _SteppedLoop:
    def __init__(self, loop: Loop, linker: Linker) -> None:
        self._loop = loop
        self._starts_slot = linker.layout.slot(StepStarts(loop.space))
        self._hosted = [task for task in loop.body if isinstance(task, Host)]
        for task in self._hosted:
            linker.reserve(task)
        native = [task for task in loop.body if not isinstance(task, Host)]
        self._kernels = {task: LinkedRoutine(routine_for(task, linker.target), task, linker) for task in native}

    def __call__(self, call: CardCall) -> None:
        loop = self._loop
        layout = call.geometry.layout(loop.space)
        with call.host.stepping(loop, self._hosted):
            for task, time in LoopPlan(loop.direction, loop.body).steps(layout.longest):
                rows = layout.step(time)
                if isinstance(task, Host):
                    call.host.evaluate(task, rows)
                    continue
                if isinstance(task, MatrixTask) and task.is_sparse:
                    call.host.show_step(task.operands[0].buffer, rows)
                # In the table of starts, this step's and the next are the range of its rows.
                range_address = int(call.manifest[self._starts_slot]) + WORD_BYTES * time
                self._kernels[task].launch_step(call, rows.stop - rows.start, range_address)


def launcher_for_loop(loop: Loop, strategy: Strategy, linker: Linker) -> Launcher:
    if isinstance(strategy, Resident):
        return _ResidentLoop(strategy, linker)
    launch: Launch = _GraphLoop(loop, linker) if isinstance(strategy, Graph) else _SteppedLoop(loop, linker)
    return lambda geometry: [launch]
