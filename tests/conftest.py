import os

import numpy as np
import pytest

from plait._src.engine.runtime import devices
from plait._src.model.graph.initializers import restart_seeds

# Tests check every pass's result, and keep their kernels out of the user's cache.
os.environ["PLAIT_VERIFY"] = "1"
os.environ.setdefault(
    "PLAIT_CACHE", os.path.join(os.path.dirname(os.path.dirname(__file__)), ".pytest_cache", "kernels")
)


@pytest.fixture(autouse=True)
def same_draws_in_any_order(request):
    """What a test draws, from Plait's seeds or its module's generators, must not depend on which tests ran before."""
    restart_seeds(1)
    for number, generator in enumerate(x for x in vars(request.module).values() if isinstance(x, np.random.Generator)):
        generator.bit_generator.state = np.random.default_rng(number).bit_generator.state


@pytest.fixture(autouse=True)
def forget_chosen_devices(monkeypatch):
    for name in ("default", "excluded", "precision"):
        monkeypatch.setattr(devices._Choices, name, getattr(devices._Choices, name))


@pytest.fixture(params=os.environ.get("PLAIT_TEST_BACKENDS", "reference,cpu").split(","))
def backend(request, monkeypatch):
    """Runs a test once on each back end. PLAIT_TEST_BACKENDS=cuda runs it on a GPU instead."""
    monkeypatch.setenv("PLAIT_BACKEND", request.param)
    return request.param
