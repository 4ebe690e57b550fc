"""Running a program: checking its requirements, choosing a back end, and building data-dependent axes."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from plait._src.base.errors import ArgumentError
from plait._src.base.memos import Memo
from plait._src.engine.backends import Runner, timing
from plait._src.engine.backends.reference import Interpreter
from plait._src.engine.backends.stores import Mirrors, Remote, Store, array_of
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.pipeline import ready_to_run
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.primitives.convolution import Correlate, CorrelateWeights
from plait._src.engine.ir.primitives.products import Outer, Product
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime import devices, watching
from plait._src.engine.runtime.devices import DeviceDescriptor, DeviceKind
from plait._src.engine.runtime.stages import Stage, divide_into_stages

BACKENDS = ("reference", "cpu", "cuda")

# Estimates in nanoseconds. They are constants, not timings, so the choice of back end is the same on every run.
_NODE_OVERHEAD = 10_000
_COMPILING = 30_000_000
_PRODUCT_SLOWDOWN = 8


def forced_backend() -> str | None:
    name = os.environ.get("PLAIT_BACKEND") or None
    if name is not None and name not in BACKENDS:
        raise ArgumentError(f"PLAIT_BACKEND is {name!r}; it must be reference, cpu or cuda")
    return name


class Placement(NamedTuple):
    """A GPU, and the precision of its products."""

    device: DeviceDescriptor
    precision: str


def placement(backend: str | None) -> Placement | None:
    """Where a call would run now, if on a GPU. A back end that is forced overrides the choice of device."""
    if backend is not None and backend != "cuda":
        return None
    device = devices.current_device()
    if device.type() is DeviceKind.CPU:
        if backend is None:
            return None
        device = devices.gpu(0)
    return Placement(device, devices.gpu_precision())


def on_host(value: Any) -> Any:
    """A result as the host can read it. One that a card is still computing is waited for."""
    return value.fetch() if isinstance(value, Remote) else value


def _brought_home(given: Any) -> Any:
    """A store stays a store, since the CPU looks there for packed weights."""
    if isinstance(given, Store):
        given.at_home()
    return on_host(given)


def _compile_for_card(program: Program, options: Options, gpu: Placement) -> Runner:
    from plait._src.engine.backends.cuda.runner import CardProgram

    return CardProgram(program, options, devices.card_of(gpu.device), gpu.precision)


def _compile(program: Program, options: Options) -> Runner:
    from plait._src.engine.backends.cpu.choosing import compile_for_cpu  # Loading LLVM takes a tenth of a second.

    return compile_for_cpu(program, options)


def _interpreting_cost(program: Program) -> Extent:
    cost: Extent = 0
    for node, cycle in zip(program.nodes, program.cycle_of, strict=True):
        visits = 1 if cycle is None else node.type.space.longest
        elements = node.type.space.rows * node.type.size if node.type.is_dense else 0
        is_product = isinstance(node.primitive, Product | Outer | Correlate | CorrelateWeights)
        element_cost = _PRODUCT_SLOWDOWN if is_product else 1
        cost += _NODE_OVERHEAD * visits + elements * element_cost
    return cost


def _on_arrays(interpret: Interpreter) -> Runner:
    return lambda inputs, geometry: interpret(list(map(array_of, inputs)), geometry)


class _Patient:
    """Interprets until that has cost as much as compiling would, and then compiles."""

    def __init__(self, program: Program, options: Options) -> None:
        self._program = program
        self._options = options
        self._interpret = _on_arrays(Interpreter(program))
        self._cost = _interpreting_cost(program)
        self._spent = 0
        self.compiled: Runner | None = None

    def __call__(self, inputs: Sequence[Any], geometry: Geometry) -> list[Any]:
        if self.compiled is None:
            self._spent += geometry.size(self._cost)
            if self._spent < _COMPILING and not timing.listeners:
                return self._interpret(inputs, geometry)
            self.compiled = _compile(self._program, self._options)
        return self.compiled(inputs, geometry)


class Executable:
    """A program to call with any sizes, on any device. `recurring` work, such as training, is never interpreted."""

    def __init__(
        self, program: Program, *, recurring: bool = False, backend: str | None = None, options: Options | None = None
    ) -> None:
        self.options = options or Options.from_environment()
        self.backend = backend or forced_backend()
        self._host_backend = "cpu" if recurring and not self.backend else self.backend
        self.program = ready_to_run(program, self.options)
        self._stages = divide_into_stages(self.program)
        self._runners: dict[Placement | None, list[tuple[Stage, Runner]]] = {}
        self._completed: Memo[Geometry, Geometry] = Memo(8)
        self._runners_for(placement(self.backend))  # A program that cannot be compiled is refused before any call.

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code holds addresses, so a copy compiles its own."""
        return {**vars(self), "_runners": {}}

    def _runners_for(self, gpu: Placement | None) -> list[tuple[Stage, Runner]]:
        if watching.is_enabled:
            return [(stage, _on_arrays(watching.Watcher(stage.program))) for stage in self._stages]
        if gpu not in self._runners:
            self._runners[gpu] = [(stage, self._new_runner(stage.program, gpu)) for stage in self._stages]
        return self._runners[gpu]

    def _new_runner(self, program: Program, gpu: Placement | None) -> Runner:
        if gpu is not None:
            return _compile_for_card(program, self.options, gpu)
        if self._host_backend is None:
            return _Patient(program, self.options)
        if self._host_backend == "cpu":
            return _compile(program, self.options)
        return _on_arrays(Interpreter(program))

    def __call__(self, inputs: Sequence[Any], geometry: Geometry) -> tuple[list[Any], Geometry]:
        """The outputs, and the geometry extended by the axes that the program defined."""
        outputs, geometry = self.start(inputs, geometry)
        if Remote.exists:
            outputs = list(map(on_host, outputs))
        return outputs, geometry

    def start(self, inputs: Sequence[Any], geometry: Geometry) -> tuple[list[Any], Geometry]:
        """The same, but a GPU's outputs stay there, and may not be ready. `on_host` reads one."""
        gpu = None if watching.is_enabled else placement(self.backend)
        is_on_host = gpu is None
        if is_on_host and (Remote.exists or Mirrors.exists):
            inputs = list(map(_brought_home, inputs))
        for stage, run in self._runners_for(gpu):
            if stage.program.requirements:
                geometry = self._completed.get(geometry) or self._enforce(stage, geometry)
            changing = []
            for position, _ in stage.program.updates:
                store = inputs[position]
                if isinstance(store, Store):
                    store.begin_change(is_on_host)
                    changing.append(store)
            try:
                outputs = run(inputs, geometry)
            finally:
                for store in changing:
                    store.end_change()
            if stage.axes:
                for axis, data in zip(stage.axes, outputs, strict=False):
                    geometry = geometry.with_axis(axis, on_host(data))
                inputs = [*inputs, *outputs[len(stage.axes) :]]
        return outputs, geometry

    def _enforce(self, stage: Stage, given: Geometry) -> Geometry:
        """A requirement may set the batch size. That is remembered, as back ends know a geometry by identity."""
        geometry = given
        for requirement in stage.program.requirements:
            geometry = requirement.enforce(geometry)
        return given if geometry is given else self._completed.keep(given, geometry)

    def replay(self, inputs: Sequence[Any], geometry: Geometry) -> Callable[[Sequence[Any]], list[Any]] | None:
        """A quicker way to repeat a call that has just run on the host and given `geometry`, if there is one."""
        (_, runner), *later_stages = self._runners_for(None)
        compiled: Any = runner.compiled if isinstance(runner, _Patient) else runner
        if later_stages or not hasattr(compiled, "replay"):
            return None
        return compiled.replay(inputs, geometry)


class Figure:
    """One number of a result that is on a GPU. Only `float` waits for it."""

    def __init__(self, result: Remote, position: int) -> None:
        self._result: Remote | Array = result
        self._position = position

    def __float__(self) -> float:
        array = on_host(self._result)
        self._result = array
        return float(array.flat[self._position])
