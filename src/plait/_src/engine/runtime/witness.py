"""A small process beside each worker, which ends the job if a worker vanishes. Only MPICH's launcher needs it.

That launcher overlooks a worker that exits before it has started MPI. If one calls `os._exit(0)` later, it ends the job
silently, with status 0. No thread could watch for the first, since MPI holds the interpreter's lock while it starts.
This file is also the process's script, so it imports nothing of Plait's.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

_PAUSE = 0.2
_LAUNCHER = "hydra_pmi_proxy"
_STATE = 0
_PARENT = 1
_EXIT_CODE = 49
"""The places of these fields among what `_status` gives."""
_ENDED = "Z"
"""The state of a process that has ended, until its parent has heard of that."""


def launcher_socket() -> int | None:
    """The descriptor through which MPICH's launcher talks to this process, if it does."""
    if "MPI_LOCALNRANKS" not in os.environ:
        return None
    with contextlib.suppress(KeyError, ValueError, OSError):
        descriptor = int(os.environ["PMI_FD"])
        if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            return descriptor
    return None


class Witness:
    """It holds the worker's socket open, so the launcher learns of a sudden end from it."""

    def __init__(self) -> None:
        self._worker = os.getpid()
        self._process: subprocess.Popen[bytes] | None = None
        socket = launcher_socket()
        if socket is not None:
            command = [sys.executable, "-I", "-S", __file__, str(self._worker), str(socket)]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[socket])

    def note_all_joined(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()

    def dismiss(self) -> None:
        """The worker will end in good order, or will end the job itself."""
        if self._process and os.getpid() == self._worker:
            self._process.kill()
            self.note_all_joined()
            self._process.wait()


def _read(process: int, entry: str) -> str:
    try:
        return os.fsdecode(Path(f"/proc/{process}/{entry}").read_bytes())
    except OSError:
        return ""


def _status(process: int) -> list[str]:
    """The fields that follow its name, or none if it is gone."""
    _, _, after_name = _read(process, "stat").rpartition(")")
    return after_name.split()


def _is_alive(process: int) -> bool:
    status = _status(process)
    return bool(status) and status[_STATE] != _ENDED


def _launcher_of(process: int) -> int | None:
    """A shell or another wrapper may stand between them. Without /proc, as on macOS, there is no telling."""
    while status := _status(process):
        if _read(process, "comm").strip() == _LAUNCHER:
            return process
        process = int(status[_PARENT])
    return None


def _missing_worker(launcher: int) -> str | None:
    """The name of one on this machine that has exited."""
    children = map(int, _read(launcher, f"task/{launcher}/children").split())
    living = [child for child in children if _is_alive(child)]
    expected = int(os.environ["MPI_LOCALNRANKS"])
    if not 0 < len(living) < expected:
        return None
    settings: set[str] = set()
    for child in living:
        settings.update(_read(child, "environ").split("\0"))
    local_rank = min(rank for rank in range(expected) if f"MPI_LOCALRANKID={rank}" not in settings)
    if expected == int(os.environ["PMI_SIZE"]):
        return f"worker {local_rank}"
    return f"worker {local_rank} of those on {os.uname().nodename}"


def _have_all_joined() -> bool:
    """The worker then closes this process's input. Waits for that for a second."""
    readable, _, _ = select.select([sys.stdin], [], [], 1)
    return bool(readable)


def _await_failure(worker: int) -> str:
    own = f"worker {os.environ['PMI_RANK']}"
    launcher = _launcher_of(worker)
    suspect = None
    while launcher and not _have_all_joined():
        missing = _missing_worker(launcher)
        # It must be missing twice, since the launcher may only just be starting it.
        if missing and missing == suspect:
            return f"{missing} has ended before its first distributed call, while {own} waits for it"
        suspect = missing
    while os.getppid() == worker:
        time.sleep(_PAUSE)
    return f"{own} has ended abruptly{_how_it_ended(worker)}"


def _how_it_ended(process: int) -> str:
    status = _status(process)
    if not status or status[_STATE] != _ENDED:
        return ""
    code = os.waitstatus_to_exitcode(int(status[_EXIT_CODE]))
    return f", with status {code}" if code >= 0 else f", by signal {-code} ({signal.strsignal(-code)})"


def _watch(worker: int, socket: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    print(f"The job has failed: {_await_failure(worker)}.", file=sys.stderr, flush=True)
    time.sleep(_PAUSE)  # The launcher drops any output that it has not yet passed on.
    with contextlib.suppress(OSError):
        os.write(socket, b"cmd=abort exitcode=1\n")  # What MPI_Abort sends, in version 1 of the launchers' protocol.


if __name__ == "__main__":
    _watch(worker=int(sys.argv[1]), socket=int(sys.argv[2]))
