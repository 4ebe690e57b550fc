"""Running a program, or whichever of its variants suits a call's sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait._src.engine.backends import Runner
from plait._src.engine.backends.cpu.replays import Replay
from plait._src.engine.backends.cpu.runner import CompiledProgram
from plait._src.engine.backends.cpu.target import host_target
from plait._src.engine.backends.cpu.threads import thread_count
from plait._src.engine.compiler.bounds import Bounds
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.variants import Chooser, variants_of
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.program import Program


def compile_for_cpu(program: Program, options: Options) -> Runner:
    variants = variants_of(program, options, thread_count(options.threads), host_target().vector_bytes)
    if not variants:
        return CompiledProgram(program, options)
    Bounds(program)  # It refuses now what no variant could compile.

    def compiled(form: Program) -> CompiledProgram:
        return CompiledProgram(form, options, fills_lanes=form is not program)

    return _WithVariants(Chooser(program, variants, compiled))


class _WithVariants:
    """Hands each call to the form of the program that suits its sizes."""

    def __init__(self, programs: Chooser[CompiledProgram]) -> None:
        self._programs = programs

    def __call__(self, inputs: Sequence[Any], geometry: Geometry) -> list[Any]:
        return self._programs[geometry](inputs, geometry)

    def replay(self, inputs: Sequence[Any], geometry: Geometry) -> Replay | None:
        return self._programs[geometry].replay(inputs, geometry)
