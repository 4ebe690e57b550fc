"""Telling a single process from one of several that were started together."""

from __future__ import annotations

import os

from plait.ir.errors import UnsupportedError

_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
"""What the launchers of Open MPI, and of MPICH and its relatives, set."""


def require_one_worker() -> None:
    """Without this, each process would take itself for the only one, and all would write the same files."""
    for name in _SIZE_VARIABLES:
        if (size := os.environ.get(name, "1")) != "1":
            raise UnsupportedError(
                f"distributed training is not supported, and this is one of {size} MPI processes",
                hint="Run the script without mpiexec.",
            )
