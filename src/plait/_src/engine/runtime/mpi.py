"""Several workers, joined by MPI. Importing this module starts it."""

from __future__ import annotations

import atexit
import contextlib
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5

from plait._src.base.errors import PlaitError
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.witness import Witness, launcher_socket
from plait._src.engine.runtime.workers import (
    BUCKET,
    DEPARTURE,
    WorkerError,
    Workers,
    end_job_on_failure,
    patience,
    share_machine,
)

_Result = TypeVar("_Result")

_TICKET = np.dtype([("purpose", "S72"), ("figures", float, 7)])
"""What each worker brings to a meeting. It has one size for all purposes, so that any two meetings match."""
_LEAVING = "the end"
_OBJECTS = "an exchange of their state"
"""Objects travel by calls that wait without limit, so the workers first make sure that all have come."""
_SPINNING = 0.002
"""The seconds that a wait lasts before it starts to sleep."""
_LONGEST_SLEEP = 0.005
_yield = getattr(os, "sched_yield", lambda: time.sleep(0))


def join(witness: Witness) -> Workers:
    return Workers() if MPI.COMM_WORLD.size == 1 else join_through_mpi(witness)


def join_through_mpi(witness: Witness) -> MpiWorkers:
    _wait_for_all()
    communicator = MPI.COMM_WORLD.Dup()
    workers = MpiWorkers(communicator, witness)
    neighbours = communicator.Split_type(MPI.COMM_TYPE_SHARED)
    assert isinstance(neighbours, MPI.Intracomm)
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    share_machine(neighbours.rank, neighbours.allgather(usable))
    neighbours.Free()
    end_job_on_failure(f"Worker {workers.rank} of {workers.size}", workers.abort)
    atexit.register(workers.leave)
    # MPI deletes this attribute first of all if the script itself finalizes it.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: workers.leave()), True)
    return workers


def _wait_for_all() -> None:
    """Dup waits without limit, and Microsoft's MPI has no Idup."""
    barrier = [MPI.COMM_WORLD.Ibarrier()]
    deadline = time.monotonic() + patience()
    while not _wait(barrier, seconds=0.5, sleeps=True):
        if absent := _departed_worker():
            raise WorkerError(f"worker {absent} has ended before its first distributed call, while others wait for it")
        if time.monotonic() > deadline:
            raise WorkerError("the other workers have not joined this one", hint="All must make the same calls.")


def _departed_worker() -> str | None:
    with contextlib.suppress(MPI.Exception):
        return None if launcher_socket() is None else MPI.Lookup_name(DEPARTURE)
    return None


def _wait(requests: list[MPI.Request], seconds: float, sleeps: bool) -> bool:
    """MPI's own waiting spins for ever, and cannot be interrupted. Data only moves while this is awake."""
    start = time.monotonic()
    while not MPI.Request.Testall(requests):
        waited = time.monotonic() - start
        if waited > seconds:
            return False
        if sleeps and waited > _SPINNING:
            time.sleep(min(waited / 64, _LONGEST_SLEEP))
        else:
            _yield()
    return True


def _buckets(arrays: Sequence[Array]) -> Iterator[Array]:
    for array in arrays:
        flat = array.reshape(-1)
        yield from (flat[start : start + BUCKET] for start in range(0, flat.size, BUCKET))


class MpiWorkers(Workers):
    def __init__(self, communicator: MPI.Intracomm, witness: Witness) -> None:
        super().__init__(communicator.rank, communicator.allgather(MPI.Get_processor_name()))
        # Meetings have a channel of their own, where a worker that has dropped out of an exchange garbles nothing.
        self._meetings = communicator.Dup()
        self._arrays = communicator
        self._objects = pkl5.Intracomm(communicator)
        self._process = os.getpid()
        self._patience = patience()
        self._purpose = ""
        self._witness = witness
        self._ending = ""
        """Why there can be no further meeting."""
        self._has_given_up = False

    def meet(self, purpose: str, *figures: float) -> Array:
        return self._meet(purpose, figures, self._patience)

    def _meet(self, purpose: str, figures: Sequence[float], seconds: float) -> Array:
        if self._ending:
            raise WorkerError(f"worker {self.rank} cannot meet the others for {purpose}: {self._ending}")
        tickets = self._exchange_tickets(purpose, figures, seconds)
        purposes = [text.decode(errors="replace") for text in tickets["purpose"].tolist()]
        if _LEAVING in purposes:
            self._ending = f"worker {purposes.index(_LEAVING)} has ended"
            raise WorkerError(
                f"{self._ending}, while worker {self.rank} waits for it in {purpose}",
                hint="Its message, if any, is above. A worker that has no data must still go on, and pass {}.",
            )
        if len(set(purposes)) > 1:
            raise WorkerError(
                "the workers are out of step",
                notes=[f"worker {purposes.index(stated)} is in {stated}" for stated in dict.fromkeys(purposes)],
                hint="All must make these calls, in the same order.",
            )
        return tickets["figures"][:, : len(figures)]

    def _exchange_tickets(self, purpose: str, figures: Sequence[float], seconds: float) -> Array:
        self._purpose = purpose
        tickets = np.zeros(self.size, _TICKET)
        tickets["purpose"][self.rank] = purpose.encode()
        tickets["figures"][self.rank, : len(figures)] = figures
        self._finish([self._meetings.Iallgather(MPI.IN_PLACE, tickets.view(np.uint8))], seconds, sleeps=True)
        return tickets

    def _finish(self, requests: list[MPI.Request], seconds: float | None = None, sleeps: bool = False) -> None:
        # If this is interrupted, messages stay under way that no later exchange could tell from its own.
        self._ending = f"its wait in {self._purpose} was broken off"
        self._has_given_up = True
        if not _wait(requests, seconds or self._patience, sleeps):
            raise WorkerError(
                f"worker {self.rank} has waited {self._patience} seconds for the others in {self._purpose}",
                hint="One is stuck or cannot be reached. If it is only busy, raise PLAIT_WORKER_TIMEOUT.",
            )
        self._ending = ""
        self._has_given_up = False

    def add_up(self, arrays: Sequence[Array]) -> None:
        for bucket in _buckets(arrays):
            self._finish([self._arrays.Iallreduce(MPI.IN_PLACE, bucket)])
            self.bytes_sent += 2 * bucket.nbytes * (self.size - 1) / self.size

    def copy_main(self, arrays: Sequence[Array]) -> None:
        self._finish([self._arrays.Ibcast(bucket) for bucket in _buckets(arrays)])

    def deal(self, parts: Array) -> Array:
        received = np.empty_like(parts)
        self._finish([self._arrays.Ialltoall(parts, received)])
        self.bytes_sent += parts[1:].nbytes
        return received

    def stack(self, part: Array) -> Array:
        received = np.empty((self.size, *part.shape), part.dtype)
        self._finish([self._arrays.Iallgather(part, received)])
        self.bytes_sent += received[1:].nbytes
        return received

    def from_main(self, item: Any) -> Any:
        self.meet(_OBJECTS)
        return self._objects.bcast(item)

    def to_main(self, item: Any) -> list[Any]:
        self.meet(_OBJECTS)
        return self._objects.gather(item) or []

    def on_main(self, purpose: str, work: Callable[[], _Result], *, is_brief: bool = False) -> _Result:
        result: Any = None
        failure: Exception | None = None
        if self.rank == 0:
            try:
                result = work()
            except (PlaitError, OSError) as error:
                failure = error
        self._meet(purpose, figures=(), seconds=self._patience if is_brief else math.inf)
        shared, reported = self._objects.bcast((result, failure))
        if reported is not None:
            raise failure or reported
        return result if self.rank == 0 else shared

    def abort(self) -> None:
        self._witness.dismiss()
        time.sleep(0.2)  # The launcher drops any output that it has not yet passed on.
        MPI.COMM_WORLD.Abort(1)

    def leave(self) -> None:
        if os.getpid() != self._process or MPI.Is_finalized():
            return
        sys.stdout.flush()
        if self._has_given_up:
            self.abort()
        if not self._ending:
            # Another worker may go on alone for as long as it likes, to test the model for instance.
            self._exchange_tickets(_LEAVING, figures=(), seconds=math.inf)
            self._ending = "it has called Communicator.finalize"
        self._witness.dismiss()
