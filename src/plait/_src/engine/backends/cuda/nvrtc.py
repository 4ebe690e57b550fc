"""From CUDA C++ to a card's machine code, by way of the disk cache. This needs no card."""

from __future__ import annotations

import functools
import hashlib
from collections import Counter
from importlib import resources

from plait._src.base.errors import DeviceError, InvalidProgram
from plait._src.engine.backends import cache
from plait._src.engine.backends.cuda.structs import arguments_header

statistics: Counter[str] = Counter()
"""How many modules this process has `compiled`, and how many it has `loaded` from the disk cache."""

# Without contraction, a value that another kernel recomputes comes out the same to the last bit.
_OPTIONS = ("--std=c++17", "--fmad=false", "--disable-warnings")


@functools.cache
def _headers() -> dict[bytes, bytes]:
    files = (resources.files(__package__) / "headers").iterdir()
    written = dict(sorted((file.name.encode(), file.read_bytes()) for file in files))
    return {**written, b"arguments.cuh": arguments_header().encode()}


@functools.lru_cache(maxsize=16)  # So a model that is built again needs neither the compiler nor the disk.
def machine_code(source: str, architecture: int) -> bytes:
    """`architecture` is the compute capability, as in 90."""
    from cupy.cuda import nvrtc

    everything = nvrtc.getVersion(), architecture, _OPTIONS, _headers(), source
    key = hashlib.sha256(repr(everything).encode()).hexdigest()[:40]
    code = cache.load(key)
    if code:
        statistics["loaded"] += 1
        return code
    statistics["compiled"] += 1
    code, _ = compile_source(source, architecture)
    cache.store(key, code)
    return code


def compile_source(source: str, architecture: int, *options: str) -> tuple[bytes, str]:
    """The code and the compiler's report. A card that NVRTC does not know gets PTX, for its driver to finish."""
    from cupy.cuda import nvrtc

    major, minor = nvrtc.getVersion()
    headers = _headers()
    known = max((x for x in nvrtc.getSupportedArchs() if x <= architecture), default=None)
    if known is None:
        raise DeviceError(
            f"this GPU, of compute capability {architecture / 10}, is too old for CUDA {major}.{minor}",
            hint="Install Plait's cuda12 extra in place of cuda." if major > 12 else "",
        )
    is_known = known == architecture
    target = f"sm_{known}" if is_known else f"compute_{known}"
    program = nvrtc.createProgram(source, "plait.cu", list(headers.values()), list(headers))
    try:
        nvrtc.compileProgram(program, [*_OPTIONS, *options, f"--gpu-architecture={target}"])
        code = nvrtc.getCUBIN(program) if is_known else nvrtc.getPTX(program)
        return code, nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError:
        raise InvalidProgram(f"generated code does not compile:\n{nvrtc.getProgramLog(program)}") from None
    finally:
        nvrtc.destroyProgram(program)
