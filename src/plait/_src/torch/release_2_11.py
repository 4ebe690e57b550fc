"""Mends for the faults of PyTorch 2.11, which 2.12 no longer has."""

from __future__ import annotations

import functools
import threading

import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode

IS_INSTALLED = torch.__version__ < "2.12"


@functools.cache
def trace_first_on_a_lasting_thread() -> None:
    """A CUDA build that finds no card keeps a stand-in for one in the first thread that traces.

    Once that thread has ended, any backward pass crashes the process.
    """
    has_traced = threading.Event()

    def trace_and_stay() -> None:
        try:
            with FakeTensorMode():
                pass
        finally:
            has_traced.set()
        threading.Event().wait()

    threading.Thread(target=trace_and_stay, name="plait-first-trace", daemon=True).start()
    has_traced.wait()


def assert_one_hot(rows: Tensor) -> None:
    """An exported `one_hot` gives a row of zeros for a class out of range, where a Python loop gets an error."""
    torch._assert_async(rows.any(-1).all(), "one_hot needs classes that are not negative and smaller than num_classes")
