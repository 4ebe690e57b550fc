"""Running a program, or whichever of its variants suits a call's sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait._src.engine.backends import Runner
from plait._src.engine.backends.cpu.runner import CompiledProgram
from plait._src.engine.backends.cpu.target import host_target
from plait._src.engine.backends.cpu.threads import thread_count
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.variants import Chooser, variants_of
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.program import Program


def compile_for_cpu(program: Program, options: Options) -> Runner:
    plain = CompiledProgram(program, options)
    variants = variants_of(program, options, thread_count(options.threads), host_target().vector_bytes)
    if not variants:
        return plain
    return _WithVariants(Chooser(plain, variants, lambda other: CompiledProgram(other, options, fills_lanes=True)))


class _WithVariants:
    def __init__(self, programs: Chooser[CompiledProgram]) -> None:
        self._programs = programs

    def __call__(self, inputs: Sequence[Any], geometry: Geometry) -> list[Any]:
        return self._programs[geometry](inputs, geometry)
