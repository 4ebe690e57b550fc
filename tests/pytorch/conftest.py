from collections import Counter
from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("torch") else ["*.py"]


@pytest.fixture(autouse=True)
def seeded():
    import torch

    torch.manual_seed(0)


@pytest.fixture
def interpreted(monkeypatch):
    """For tests of capturing and lowering, which would only spend time in the compiler."""
    monkeypatch.setenv("PLAIT_BACKEND", "reference")


@pytest.fixture(autouse=True, scope="package")
def without_structured_traces():
    """pytest gives every logger a handler, and with one PyTorch describes each tensor that it traces."""
    from torch._logging._internal import trace_log

    trace_log.propagate = True
    trace_log.handlers.clear()


@pytest.fixture
def work(monkeypatch):
    """Counts the captures that are made, and the loops that are built."""
    from plait._src.torch.capture.watching import Watcher
    from plait._src.torch.unrolling import Loop

    counts = Counter()

    def counted(owner, name, key):
        original = getattr(owner, name)

        def call(*args, **kwargs):
            result = original(*args, **kwargs)
            counts[key] += 1
            return result

        monkeypatch.setattr(owner, name, call)

    counted(Watcher, "capture", "captures")
    counted(Loop, "__init__", "loops")
    return counts


@pytest.fixture(autouse=True)
def without_hooks_left_by_an_export():
    """An export that fails in PyTorch 2.11 leaves one behind, on the buffers of all modules."""
    from torch.nn.modules.module import _global_buffer_registration_hooks

    yield
    _global_buffer_registration_hooks.clear()
