"""The installed MPI library has every call that Plait makes. This needs no launcher, so it runs wherever one loads."""

import subprocess
import sys

import pytest

from support.processes import run_script

EXCHANGES = """
import numpy as np
from plait._src.engine.runtime.mpi import join_through_mpi
from plait._src.engine.runtime.witness import Witness

workers, numbers = join_through_mpi(Witness()), np.arange(3.0)
workers.add_up([numbers])
workers.copy_main([numbers])
print(workers.meet("a test", 4).tolist(), workers.deal(numbers[None]).tolist(), workers.stack(numbers).tolist())
print(workers.from_main("item"), workers.to_main("item"), workers.on_main("a test", lambda: "result"))
"""


def test_one_worker_makes_every_kind_of_exchange(monkeypatch):
    monkeypatch.setenv("UCX_TLS", "self,sm")
    monkeypatch.setenv("FI_PROVIDER", "shm")
    if subprocess.run([sys.executable, "-c", "from mpi4py import MPI"], capture_output=True).returncode:
        pytest.skip("needs mpi4py and an MPI library")
    assert run_script(EXCHANGES).splitlines() == ["[[4.0]] [[0.0, 1.0, 2.0]] [[0.0, 1.0, 2.0]]", "item ['item'] result"]
