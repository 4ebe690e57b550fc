"""The emulator's NVRTC, and its loader."""

import ctypes
import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from plait._src.engine.backends import cache

HERE = Path(__file__).parent
COMPILER = shutil.which("c++")
_FLAGS = ["-std=c++17", "-shared", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing", "-w", f"-I{HERE}"]
if sys.platform == "darwin":
    _FLAGS += ["-D_XOPEN_SOURCE", "-D_DARWIN_C_SOURCE", "-undefined", "dynamic_lookup"]
# The host forgives these, but a card faults on a misaligned access, and its compiler assumes the rest never happen.
_TRAPS = "alignment,signed-integer-overflow,integer-divide-by-zero,float-cast-overflow,shift"
_KERNEL_FLAGS = ["-fvisibility=hidden", f"-fsanitize={_TRAPS}", "-fsanitize-undefined-trap-on-error"]
_SOURCES = "hardware.cuh", "threads.h", "threads.cpp", "toolchain.py"
_DIGEST = hashlib.sha256(b"".join((HERE / name).read_bytes() for name in _SOURCES))


class NVRTCError(RuntimeError):
    pass


def _compile(files, options):
    """The first file is the main one."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        main, *_ = files
        command = [COMPILER, *_FLAGS, *options, "-x", "c++", main, "-o", "out"]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if run.returncode:
            raise NVRTCError(run.stderr)
        return Path(folder, "out").read_bytes()


def load(code, mode=ctypes.DEFAULT_MODE):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, hashlib.sha256(code).hexdigest())
        path.write_bytes(code)
        return ctypes.CDLL(os.fspath(path), mode)


@functools.cache
def launcher():
    key = _DIGEST.hexdigest()[:40]
    code = cache.load(key)
    if not code:
        code = _compile({"threads.cpp": (HERE / "threads.cpp").read_text()}, ["-O2"])
        cache.store(key, code)
    launch = load(code, ctypes.RTLD_GLOBAL).launch
    launch.argtypes = ctypes.c_void_p, *[ctypes.c_uint] * 3, ctypes.c_size_t, ctypes.c_void_p, ctypes.c_bool
    launch.restype = ctypes.c_bool
    return launch


def getVersion():
    return 0, int(_DIGEST.hexdigest()[:8], 16)


def getSupportedArchs():
    return 75, 80, 90


def createProgram(src, name, headers, include_names):
    files = {name: src, **{key.decode(): text.decode() for key, text in zip(include_names, headers, strict=True)}}
    return SimpleNamespace(log="", files={name: text for name, text in files.items() if name != "hardware.cuh"})


def compileProgram(prog, options):
    architecture = options[-1].rpartition("_")[2]
    try:
        prog.code = _compile(prog.files, [f"-DARCHITECTURE={architecture}", *_KERNEL_FLAGS])
    except NVRTCError as error:
        prog.log = str(error)
        raise


def getCUBIN(prog):
    return prog.code


getPTX = getCUBIN


def getProgramLog(prog):
    return prog.log


def destroyProgram(prog):
    pass
