"""Finding the workers of this job, and starting MPI if there are several."""

from __future__ import annotations

import faulthandler
import functools
import math
import os
import platform
import sys

from plait._src.base.errors import UnsupportedError
from plait._src.base.messages import how_to_install
from plait._src.engine.runtime.witness import Witness
from plait._src.engine.runtime.workers import WorkerError, Workers, launched, patience


@functools.cache
def world() -> Workers:
    """All the processes of this job. If there are several, the first call starts MPI and waits for them."""
    expected = launched()
    if expected == 1 and "PMIX_RANK" not in os.environ and "mpi4py.MPI" not in sys.modules:
        return Workers()
    witness = Witness()
    workers = None
    try:
        workers = _join_within_the_timeout(expected, witness)
    finally:
        if workers is None or workers.size == 1:
            witness.dismiss()
    witness.note_all_joined()
    if workers.size < expected:
        raise WorkerError(
            f"this is one of {expected} processes, but its MPI library sees {workers.size}",
            hint="Use the mpiexec that belongs to the library that mpi4py loads.",
        )
    return workers


def _join_within_the_timeout(expected: int, witness: Witness) -> Workers:
    # MPI holds the interpreter's lock while it waits for the others to start, so no Python thread could end the wait.
    is_limited = expected > 1 and patience() < math.inf
    if is_limited:
        faulthandler.dump_traceback_later(patience(), exit=True, file=2)
    try:
        try:
            from plait._src.engine.runtime.mpi import join
        except (ImportError, RuntimeError) as cause:  # The second is mpi4py's, when it finds no MPI library.
            raise UnsupportedError(
                f"this process was started by an MPI launcher, and MPI cannot be loaded: {cause}",
                hint=f"{how_to_install('mpi')}, and install an MPI library, {_an_mpi_library()}.",
            ) from None
        return join(witness)
    finally:
        if is_limited:
            faulthandler.cancel_dump_traceback_later()


def _an_mpi_library() -> str:
    if platform.system() == "Windows":
        return "such as Microsoft MPI"
    return "as with pip install mpich"
