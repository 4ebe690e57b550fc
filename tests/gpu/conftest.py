import sys

import pytest

import plait as P
from plait._src.engine.backends.cuda import cards, nvrtc
from support.emulated_gpu import cupy


@pytest.fixture(autouse=True)
def no_forced_backend(monkeypatch):
    monkeypatch.delenv("PLAIT_BACKEND", raising=False)


@pytest.fixture
def emulator(monkeypatch):
    """Plait finds two emulated cards. Changes to the result's `card` must come before their first use."""
    if not cupy.toolchain.COMPILER or sys.platform == "win32":
        pytest.skip("the emulated GPU needs a C++ compiler and POSIX")
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupy.cuda", cupy.cuda)
    # The real CuPy loads these on any access, as by `inspect`, and they would then import the emulator.
    for name in ("cupy.testing", "cupyx"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setattr(cupy.cuda, "card", dict(cupy.cuda.card))
    cards.card_numbered.cache_clear()
    nvrtc.machine_code.cache_clear()
    cupy.cuda.counts.clear()
    yield cupy.cuda
    cupy.cuda.Stream.null._finish()
    cards.card_numbered.cache_clear()
    nvrtc.machine_code.cache_clear()


@pytest.fixture(params=["emulated", "real"])
def gpu(request):
    """Runs a test on the emulator, and on a card if there is one."""
    if request.param == "emulated":
        request.getfixturevalue("emulator")
    else:
        count, reason = cards.count_cards()
        if count == 0:
            pytest.skip(f"no GPU: {reason}")
    return P.gpu(0)


@pytest.fixture
def backend(gpu, no_forced_backend, monkeypatch):
    """For the tests that are taken over from the engine's."""
    monkeypatch.setenv("PLAIT_BACKEND", "cuda")
    return "cuda"
