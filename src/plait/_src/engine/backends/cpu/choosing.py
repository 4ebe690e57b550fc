"""Running a program, or whichever of its variants suits a call's sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait._src.engine.backends import Runner
from plait._src.engine.backends.cpu.runner import CompiledProgram
from plait._src.engine.backends.cpu.target import host_target
from plait._src.engine.backends.cpu.threads import thread_count
from plait._src.engine.compiler import variants
from plait._src.engine.compiler.options import Options
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.program import Program


def compile_for_cpu(program: Program, options: Options) -> Runner:
    plain = CompiledProgram(program, options)
    others = variants.variants_of(program, options, thread_count(options.threads), host_target().vector_bytes)
    return _Chooser(plain, others, options) if others else plain


class _Chooser:
    """A variant is compiled when a call first needs it."""

    def __init__(self, plain: CompiledProgram, others: list[variants.Variant], options: Options) -> None:
        self._plain, self._others, self._options = plain, others, options
        self._compiled: dict[str, CompiledProgram] = {}
        self._last: tuple[Geometry | None, CompiledProgram] = None, plain

    def __call__(self, inputs: Sequence[Any], geometry: Geometry) -> list[Any]:
        known, chosen = self._last
        if known is not geometry:
            chosen = self._choose(geometry)
            self._last = geometry, chosen
        return chosen(inputs, geometry)

    def _choose(self, geometry: Geometry) -> CompiledProgram:
        savings = [variant.saving(geometry) for variant in self._others]
        if max(savings) < variants.LEAST_SAVING:
            return self._plain
        best = self._others[savings.index(max(savings))]
        if best.use not in self._compiled:
            self._compiled[best.use] = CompiledProgram(best.program(), self._options, fills_lanes=True)
        return self._compiled[best.use]
