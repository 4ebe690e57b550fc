"""The processes that train together. This module serves one alone, and `mpi` several."""

from __future__ import annotations

import atexit
import contextlib
import io
import itertools
import math
import os
import platform
import signal
import sys
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from types import TracebackType
from typing import Any, TypeVar

import numpy as np

from plait._src.base.errors import ArgumentError, PlaitError
from plait._src.engine.backends.processors import usable_processors
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime import devices
from plait._src.engine.runtime.witness import launcher_socket

_Result = TypeVar("_Result")

BUCKET = 2**20
"""The most numbers in one message. That is enough to hide its latency, and bounds the memory that MPI takes."""
DEPARTURE = "plait-departure"
"""Under this name the launcher holds the number of a worker that has ended."""
_PATIENCE = 1800
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK")
"""What the launchers of Open MPI, and of MPICH and its relatives, set."""


class WorkerError(PlaitError, RuntimeError):
    """Another worker of a distributed job has ended, does not answer, or is making a different call.

    A worker waits for the others for `PLAIT_WORKER_TIMEOUT` seconds before it raises this.

    Args:
        message: What went wrong.
        at: The line of your program that it concerns, if one is known.
        notes: Further facts, such as which call each worker is in.
        hint: What to try.
    """


class Workers:
    """Every worker must call the same methods in the same order.

    Each exchange begins with `meet`, which finds out if one does not. The other methods rely on that.
    """

    def __init__(self, rank: int = 0, machines: Sequence[str] = ()) -> None:
        self.rank = rank
        self.machines = tuple(machines) or (platform.node(),)
        self.size = len(self.machines)
        self.bytes_sent = 0.0
        """By this worker, in arrays, if MPI sends no more than it must."""

    def meet(self, purpose: str, *figures: float) -> Array:
        """Wait until all have come for the same purpose, and return a row with the figures of each."""
        return np.array([figures], float)

    def add_up(self, arrays: Sequence[Array]) -> None:
        """Overwrite each flat array with its sum over the workers."""

    def copy_main(self, arrays: Sequence[Array]) -> None:
        """Overwrite each array with worker 0's."""

    def deal(self, parts: Array) -> Array:
        """Send row n to worker n, and return the row that each has sent here."""
        return parts

    def stack(self, part: Array) -> Array:
        """The arrays of all workers, which have one shape."""
        return part[None]

    def from_main(self, item: Any) -> Any:
        """Worker 0's item."""
        return item

    def to_main(self, item: Any) -> list[Any]:
        """The items of all workers, on worker 0. The others get none."""
        return [item]

    def on_main(self, purpose: str, work: Callable[[], _Result], *, is_brief: bool = False) -> _Result:
        """Have worker 0 do something, such as write a file. All get its result, or raise its error.

        Unless the work `is_brief`, the others wait for as long as it takes.
        """
        return work()

    def leave(self) -> None:
        """Wait for the others, and tell them that this worker will not come again."""


def launched() -> int:
    """How many processes an MPI launcher has started for this job, or 1 without one."""
    sizes = [os.environ.get(name, "") for name in _SIZE_VARIABLES]
    return max([1, *(int(size) for size in sizes if size.isdecimal())])


def patience() -> float:
    """The seconds that a worker waits for the others."""
    setting = os.environ.get("PLAIT_WORKER_TIMEOUT", "").strip() or str(_PATIENCE)
    if not setting.isdecimal() or len(setting) > 9:
        raise ArgumentError(f"PLAIT_WORKER_TIMEOUT is {setting!r}; it must be a whole number of seconds, or 0 for none")
    return int(setting) or math.inf


def share_machine(local_rank: int, processors: Sequence[Collection[int]]) -> None:
    """Take a GPU, unless a device was chosen, and a share of the cores.

    `processors` has those that each worker on this machine may use, and this one's are at `local_rank`.
    """
    if not devices.has_chosen_default():
        _take_gpu(local_rank)
    if len(processors) > 1 and not os.environ.get("PLAIT_THREADS", "").strip():
        os.environ["PLAIT_THREADS"] = str(_share_of_cores(local_rank, processors))


def _take_gpu(local_rank: int) -> None:
    """The one whose turn it is, or the next that is not excluded."""
    gpus = [device for device in devices.all_devices() if device.type() is devices.DeviceKind.GPU]
    for attempt in range(len(gpus)):
        if devices.try_set_default_device(gpus[(local_rank + attempt) % len(gpus)]):
            return


def _share_of_cores(local_rank: int, processors: Sequence[Collection[int]]) -> int:
    users = Counter(itertools.chain.from_iterable(processors))
    own = processors[local_rank]
    share = sum(1 / users[processor] for processor in own)
    if usable_processors() < len(own):  # A quota, which the workers may have in common.
        share = min(share, usable_processors() / len(processors))
    return max(int(share + 1e-6), 1)  # The sum may be rounded to just under a whole number.


class _FailureHook:
    """Ends the whole job at an uncaught exception. The other workers would otherwise wait for this one."""

    def __init__(self, name: str, end_job: Callable[[], None]) -> None:
        self._previous: Any = sys.excepthook._previous if isinstance(sys.excepthook, _FailureHook) else sys.excepthook
        self._name = name
        self._end_job = end_job
        self._process = os.getpid()

    def __call__(self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if os.getpid() != self._process:
            return self._previous(kind, error, traceback)
        try:
            # In one piece, since several workers may fail at once.
            with contextlib.redirect_stderr(io.StringIO()) as report:
                self._previous(kind, error, traceback)
            sys.stderr.write(f"{self._name} has failed, which ends the job.\n{report.getvalue()}")
            sys.stderr.flush()
            sys.stdout.flush()
        finally:
            self._end_job()


def end_job_on_failure(name: str, end_job: Callable[[], None]) -> None:
    sys.excepthook = _FailureHook(name, end_job)


def _die() -> None:
    """MPICH's launcher overlooks a process that exits before it has started MPI, but not one that a signal ends."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)


def _announce_departure(process: int) -> None:
    """A script that started MPI itself waits in its finalization, and so seems alive to workers that wait for it.

    A message would be simpler than a published name, but the script's own code might receive it.
    """
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and os.getpid() == process and mpi.Is_initialized() and not mpi.Is_finalized():
        with contextlib.suppress(mpi.Exception):  # Another has been first.
            mpi.Publish_name(DEPARTURE, str(mpi.COMM_WORLD.rank))


def _name_from_launcher() -> str:
    for variable in _RANK_VARIABLES:
        if variable in os.environ:
            return f"Worker {os.environ[variable]} of {launched()}"
    return "A worker"


if launched() > 1:
    end_job_on_failure(_name_from_launcher(), _die)
    if launcher_socket() is not None:
        atexit.register(_announce_departure, os.getpid())
