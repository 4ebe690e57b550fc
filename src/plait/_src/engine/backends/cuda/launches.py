"""Starting each step of a schedule on the card."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from plait._src.base.errors import DeviceError
from plait._src.base.memos import cached_property
from plait._src.engine.backends.arguments import Argument, FrameLayout, StepStarts
from plait._src.engine.backends.cuda.cards import BLOCK, Card, Function, LoadedModule, Operand
from plait._src.engine.backends.cuda.checks import SendErrorWord
from plait._src.engine.backends.cuda.kernels import PREAMBLE
from plait._src.engine.backends.cuda.library import PARAMETERS, addend_routine, routine_for
from plait._src.engine.backends.cuda.loops.choosing import Graph, Strategy
from plait._src.engine.backends.cuda.loops.writing import Resident
from plait._src.engine.backends.cuda.memory import ReturningWord
from plait._src.engine.backends.cuda.places import block
from plait._src.engine.backends.cuda.routine import Routine
from plait._src.engine.backends.cuda.structs import ReplayedSteps
from plait._src.engine.backends.cuda.target import Target
from plait._src.engine.backends.records import flattened
from plait._src.engine.backends.signatures import NULL
from plait._src.engine.compiler.buffers import Access
from plait._src.engine.compiler.tasks import Host, Loop, MatrixTask, Multiply, MultiplyTransposed, Task, Verify
from plait._src.engine.ir.loops import LoopPlan

if TYPE_CHECKING:
    from plait._src.engine.backends.cuda.calls import Call

Launch: TypeAlias = Callable[["Call"], None]

_WORK_WORTH_CUBLAS = 1 << 20
"""In multiplications. Below it, Plait's own kernel is started sooner, and adds the bias too."""
_LARGEST_FOR_CUBLAS = 2**31 - 1
_STEPS_IN_GRAPH = 8
_ROWS_OF_A_STEP = 64
"""A graph's grids are fixed when it is recorded, for about this many."""


class Linker:
    """Collects a program's generated kernels into one module, and all routines' arguments into one table of words."""

    def __init__(self, card: Card, target: Target) -> None:
        self.card, self.target, self.layout = card, target, FrameLayout()
        self.slots: list[int] = []
        """For each word, its slot in the frame."""
        self._names: dict[str, str] = {}

    def words(self, arguments: list[Argument]) -> int:
        """Where in the table these will be, in bytes."""
        self.slots += map(self.layout.slot, arguments)
        return 8 * (len(self.slots) - len(arguments))

    def kernel(
        self, body: str, shared_bytes: int, header: str | None = None, threads: int = BLOCK
    ) -> Callable[[], Function]:
        """A way to get the function, once the module is complete. The function lasts as long as this way does."""
        if header:
            source = f'#include "{header}"\n{_definition("run", body, blocks=2)}'
            return lambda: self.card.function(self.card.library(source), "run", threads, shared_bytes)
        name = self._names.setdefault(body, f"kernel{len(self._names)}")
        return lambda: self.card.function(self._module, name, threads, shared_bytes)

    @cached_property
    def _module(self) -> LoadedModule:
        definitions = (_definition(name, body, blocks=1) for body, name in self._names.items())
        return self.card.module("\n\n".join([PREAMBLE, *definitions]))


def _definition(name: str, body: str, blocks: int) -> str:
    """Generated code may need any number of registers. The library's is known to fit half of them."""
    return "\n".join(block(f"KERNEL({blocks}) {name}{PARAMETERS}", [body]))


class _Kernel:
    """A routine. Its words are followed by the range of all its task's rows."""

    def __init__(self, routine: Routine, task: Task, linker: Linker) -> None:
        self._routine, self._rows, self._card = routine, task.space.rows, linker.card
        self.arguments = routine.arguments
        self._words, self._all_rows = linker.words(routine.arguments), linker.words([0, self._rows])
        self._find = linker.kernel(routine.body, routine.shared_bytes, routine.header, routine.threads)

    @cached_property
    def function(self) -> Function:
        return self._find()

    def __call__(self, call: Call) -> None:
        if (grid := call.sizes.grids.get(self)) is None:
            grid = call.sizes.grids[self] = self._routine.grid(call.geometry.size(self._rows), call.geometry)
        words = call.words_address
        self._card.launch(self.function, grid, words + self._words, words + self._all_rows)

    def launch_step(self, call: Call, count: int, rows: int, words: int | None = None, stream: int = 0) -> None:
        """On about `count` rows, whose range the card finds at the address `rows`."""
        grid, words = self._routine.grid(count, call.geometry), words or call.words_address + self._words
        self._card.launch(self.function, grid, words, rows, stream)


class _Product:
    """A dense product outside loops. cuBLAS takes it if it is large, and if no matrix repeats or overlaps its rows."""

    def __init__(self, task: MatrixTask, linker: Linker) -> None:
        self._task, self._card, self._precision = task, linker.card, linker.target.precision_of(task)
        self._own = _Kernel(routine_for(task, linker.target), task, linker)
        has_addend = isinstance(task, Multiply) and len(task.operands) == 3
        self._start = _Kernel(addend_routine(task, linker.target), task, linker) if has_addend else None  # type: ignore[arg-type]

    def __call__(self, call: Call) -> None:
        task, dtype = self._task, self._task.result.buffer.type.dtype
        height, depth, width = call.geometry.sizes((task.space.rows * task.inner, task.depth, task.width))
        if height * depth * width < _WORK_WORTH_CUBLAS or max(height, depth, width) > _LARGEST_FOR_CUBLAS:
            return self._own(call)
        # cuBLAS reads by columns, so it sees each matrix transposed, and gets the operands in the other order.
        is_gradient, left = isinstance(task, MultiplyTransposed), _operand(task.operands[0], height, depth, call)
        right = _operand(task.operands[1], height if is_gradient else depth, width, call)
        if left is None or right is None:
            return self._own(call)
        if is_gradient:
            left, sizes = left._replace(is_transposed=not left.is_transposed), (width, depth, height)
        else:
            sizes = width, height, depth
        if self._start:
            self._start(call)
        result = Operand(call.address(task.result.buffer), width)
        return self._card.multiply(result, right, left, sizes, dtype, self._precision, adds=self._start is not None)


def _operand(matrix: Access, height: int, width: int, call: Call) -> Operand | None:
    """The matrix's transpose, if cuBLAS can address it."""
    row, column, offset = call.geometry.sizes((*matrix.strides, matrix.offset))
    address = call.address(matrix.buffer) + offset * matrix.buffer.type.dtype.itemsize
    if column == 1 and (height == 1 or width <= row <= _LARGEST_FOR_CUBLAS):
        return Operand(address, width if height == 1 else row)
    return Operand(address, column, True) if row == 1 and height <= column <= _LARGEST_FOR_CUBLAS else None


class _ResidentLoop:
    def __init__(self, plan: Resident, linker: Linker) -> None:
        self._plan, self._card, self._words = plan, linker.card, linker.words(plan.arguments)
        self._find = linker.kernel(plan.body, plan.shared_bytes, None, plan.threads)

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

    def __call__(self, call: Call) -> None:
        (function, most), plan = self._loaded, self._plan
        if ensembles := min(-(-call.geometry.size(plan.sequences) // plan.height), most):
            self._card.launch_together(function, (plan.blocks, ensembles), call.words_address + self._words)


class _GraphLoop:
    """The graph is recorded once. Its kernels read their words from a fixed place, and their rows from a counter."""

    def __init__(self, loop: Loop, linker: Linker) -> None:
        self._loop, self._card = loop, linker.card
        self._kernels = [_Kernel(routine_for(task, linker.target), task, linker) for task in loop.body]
        self._advance = linker.kernel("advance({words}, (Progress*)rows);", 0, "replays.cuh")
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

    def _record(self, call: Call) -> Callable[[], None]:
        self._state, advance = self._card.allocate(self._size), self._advance()
        state = self._state.ptr
        for kernel in self._kernels:
            _ = kernel.function  # Nothing may be loaded while a graph is being recorded.

        def launch_on(stream: int) -> None:
            for _ in range(_STEPS_IN_GRAPH):
                self._card.launch(advance, (1, 1), state, state + self._progress, stream)
                for kernel, rows, words in zip(self._kernels, self._rows, self._starts, strict=True):
                    kernel.launch_step(call, _ROWS_OF_A_STEP, state + rows, state + words, stream)

        return self._card.record_graph(launch_on)

    def __call__(self, call: Call) -> None:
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
        self._hosted = [_reserve(x, linker) for x in loop.body if isinstance(x, Host)]
        native = [x for x in loop.body if not isinstance(x, Host)]
        self._kernels = {x: _Kernel(routine_for(x, linker.target), x, linker) for x in native}

    def __call__(self, call: Call) -> None:
        loop, layout = self._loop, call.geometry.layout(self._loop.space)
        with call.host.stepping(loop, self._hosted):
            for task, time in LoopPlan(loop.direction, loop.body).steps(layout.longest):
                rows = layout.step(time)
                if isinstance(task, Host):
                    call.host.evaluate(task, rows)
                    continue
                if isinstance(task, MatrixTask) and task.is_sparse:
                    call.host.show_step(task.operands[0].buffer, rows)
                self._kernels[task].launch_step(call, rows.stop - rows.start, int(call.frame[self._starts]) + 8 * time)


def _reserve(task: Host, linker: Linker) -> Host:
    """The host needs the addresses of its dense values, though no kernel is passed them."""
    for access in (*task.reads, *task.writes):
        if access.buffer.type.is_dense:
            linker.layout.slot(access.buffer)
    return task


def launch_for_task(task: Task, linker: Linker) -> Launch:
    if isinstance(task, SendErrorWord):
        return lambda call: call.host.ask_for_error_word(task.check)
    if isinstance(task, Verify):
        _reserve(task, linker)
        return lambda call: call.host.verify(task)
    if isinstance(task, Host):
        hosted = _reserve(task, linker)
        return lambda call: call.host.evaluate(hosted, None)
    if isinstance(task, Multiply | MultiplyTransposed) and not task.is_sparse:
        return _Product(task, linker)
    return _Kernel(routine_for(task, linker.target), task, linker)


def launch_for_loop(loop: Loop, strategy: Strategy, linker: Linker) -> Launch:
    if isinstance(strategy, Resident):
        return _ResidentLoop(strategy, linker)
    return _GraphLoop(loop, linker) if isinstance(strategy, Graph) else _SteppedLoop(loop, linker)
