import os

import pytest

# Tests check every pass's result, and keep their kernels out of the user's cache.
os.environ["PLAIT_VERIFY"] = "1"
os.environ.setdefault(
    "PLAIT_CACHE", os.path.join(os.path.dirname(os.path.dirname(__file__)), ".pytest_cache", "kernels")
)


@pytest.fixture(params=["reference", "cpu"])
def backend(request, monkeypatch):
    """Runs a test once on each back end."""
    monkeypatch.setenv("PLAIT_BACKEND", request.param)
    return request.param
