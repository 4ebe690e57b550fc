"""Compiling a program's kernels with the real NVRTC, for a card that need not be there."""

import re
from types import SimpleNamespace

from plait._src.engine.backends.cuda import nvrtc
from plait._src.engine.backends.cuda.linking import Linker
from plait._src.engine.backends.cuda.nvrtc import machine_code
from plait._src.engine.backends.cuda.runner import CardProgram
from plait._src.engine.compiler.options import Options


def compile_for(properties, program, monkeypatch, precision="tf32", options=None):
    """The result has the `sources` of its modules."""
    finders, kernel = [], Linker.kernel

    def recorded(*given, **more):
        finders.append(kernel(*given, **more))
        return finders[-1]

    monkeypatch.setattr(Linker, "kernel", recorded)
    card = SimpleNamespace(properties=properties, module=str, library=str, function=lambda source, *_: source)
    compiled = CardProgram(program, options or Options(), card, precision)
    compiled.sources = {find() for find in finders}
    for source in compiled.sources:
        assert machine_code(source, properties.architecture).startswith(b"\x7fELF")
    return compiled


def spilled_bytes(source, architecture):
    """For each kernel, by the compiler's report."""
    _, report = nvrtc.compile_source(source, architecture, "--ptxas-options=-v", "--no-cache")
    return {name: int(size) for name, size in re.findall(r"properties for (\w+)\n.* (\d+) bytes spill stores", report)}
