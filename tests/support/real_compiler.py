"""Compiling a program's kernels with the real NVRTC, for a card that need not be there."""

from types import SimpleNamespace

from plait._src.engine.backends.cuda.linking import Linker
from plait._src.engine.backends.cuda.nvrtc import machine_code
from plait._src.engine.backends.cuda.runner import CardProgram
from plait._src.engine.compiler.options import Options


def compile_for(properties, program, monkeypatch, precision="tf32", options=None):
    finders, kernel = [], Linker.kernel
    monkeypatch.setattr(Linker, "kernel", lambda *arguments: finders.append(kernel(*arguments)) or finders[-1])
    card = SimpleNamespace(properties=properties, module=str, library=str, function=lambda source, *_: source)
    compiled = CardProgram(program, options or Options(), card, precision)
    for source in {find() for find in finders}:
        assert machine_code(source, properties.architecture).startswith(b"\x7fELF")
    return compiled
