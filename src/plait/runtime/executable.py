"""Running a program: checking its requirements, choosing a back end, and building data-dependent axes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from plait.backends import Runner, timing
from plait.backends.reference import Interpreter
from plait.compiler.options import Options
from plait.compiler.pipeline import optimize
from plait.ir.errors import ArgumentError
from plait.ir.geometry import Geometry
from plait.ir.primitives.convolution import Correlate, CorrelateWeights
from plait.ir.primitives.products import Outer, Product
from plait.ir.program import Program
from plait.ir.sizes import Extent
from plait.runtime import watching
from plait.runtime.stages import Stage, divide_into_stages

BACKENDS = ("reference", "cpu")

# Estimates in nanoseconds. They are constants, not timings, so the choice of back end is the same on every run.
_NODE_OVERHEAD, _COMPILING = 10_000, 30_000_000
_PRODUCT_SLOWDOWN = 8


def forced_backend() -> str | None:
    name = os.environ.get("PLAIT_BACKEND") or None
    if name is not None and name not in BACKENDS:
        raise ArgumentError(f"PLAIT_BACKEND is {name!r}; it must be {' or '.join(BACKENDS)}")
    return name


def _compile(program: Program, options: Options) -> Runner:
    from plait.backends.cpu.runner import CompiledProgram  # Loading LLVM takes a tenth of a second.

    return CompiledProgram(program, options)


def _interpreting_cost(program: Program) -> Extent:
    cost: Extent = 0
    for node, cycle in zip(program.nodes, program.cycle_of, strict=True):
        heavy = isinstance(node.primitive, Product | Outer | Correlate | CorrelateWeights)
        elements = node.type.space.rows * node.type.size if node.type.is_dense else 0
        cost += _NODE_OVERHEAD * (1 if cycle is None else node.type.space.longest) + elements * (
            _PRODUCT_SLOWDOWN if heavy else 1
        )
    return cost


class _StageRunner:
    """Unless a back end is named, interprets until that has cost as much as compiling would, and then compiles."""

    def __init__(self, stage: Stage, options: Options, backend: str | None) -> None:
        self.program, self.axes, self._options = stage.program, stage.axes, options
        self.run: Runner = _compile(self.program, options) if backend == "cpu" else Interpreter(self.program)
        if backend is None:
            self._interpret, self.run = self.run, self._interpret_or_compile
            self._cost, self._spent = _interpreting_cost(self.program), 0

    def _interpret_or_compile(self, inputs: Sequence[Any], geometry: Geometry) -> list[Any]:
        self._spent += geometry.size(self._cost)
        if self._spent < _COMPILING and not timing.listeners:
            return self._interpret(inputs, geometry)
        self.run = _compile(self.program, self._options)
        return self.run(inputs, geometry)


class Executable:
    """A program made ready to call with any sizes. `recurring` work, such as training, is compiled at once."""

    def __init__(
        self, program: Program, *, recurring: bool = False, backend: str | None = None, options: Options | None = None
    ) -> None:
        self.options = options or Options.from_environment()
        backend = backend or forced_backend() or ("cpu" if recurring else None)
        self.program = optimize(program, self.options)
        self.stages = [_StageRunner(stage, self.options, backend) for stage in divide_into_stages(self.program)]

    def __call__(self, inputs: Sequence[Any], geometry: Geometry) -> tuple[list[Any], Geometry]:
        """The outputs, and the geometry extended by the axes that the program defined."""
        for stage in self.stages:
            for requirement in stage.program.requirements:
                geometry = requirement.enforce(geometry)
            outputs = (watching.Watcher(stage.program) if watching.is_enabled else stage.run)(inputs, geometry)
            if stage.axes:
                for axis, data in zip(stage.axes, outputs, strict=False):
                    geometry = geometry.with_axis(axis, data)
                inputs = [*inputs, *outputs[len(stage.axes) :]]
        return outputs, geometry
