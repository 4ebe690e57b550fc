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
_EXIT_CODE = 49
"""Its place among what `_status` gives."""


def launcher_socket() -> int | None:
    """The descriptor through which MPICH's launcher talks to this process, if it does."""
    with contextlib.suppress(KeyError, ValueError, OSError):
        if "MPI_LOCALNRANKS" in os.environ and stat.S_ISSOCK(os.fstat(number := int(os.environ["PMI_FD"])).st_mode):
            return number
    return None


class Witness:
    """It holds the worker's socket open, so the launcher learns of a sudden end from it."""

    def __init__(self) -> None:
        self._worker, self._process = os.getpid(), None
        if (socket := launcher_socket()) is not None:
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
    """Its state, which is Z once it has ended, its parent, and so on."""
    return _read(process, "stat").rpartition(")")[2].split()


def _launcher_of(process: int) -> int | None:
    """A shell or another wrapper may stand between them. Without /proc, as on macOS, there is no telling."""
    while status := _status(process):
        if _read(process, "comm").strip() == _LAUNCHER:
            return process
        process = int(status[1])
    return None


def _missing_worker(launcher: int) -> str | None:
    """The name of one on this machine that has exited."""
    children = map(int, _read(launcher, f"task/{launcher}/children").split())
    living = [child for child in children if _status(child)[:1] not in ([], ["Z"])]
    expected = int(os.environ["MPI_LOCALNRANKS"])
    if not 0 < len(living) < expected:
        return None
    settings = {setting for child in living for setting in _read(child, "environ").split("\0")}
    place = next(place for place in range(expected) if f"MPI_LOCALRANKID={place}" not in settings)
    if expected == int(os.environ["PMI_SIZE"]):
        return f"worker {place}"
    return f"worker {place} of those on {os.uname().nodename}"


def _await_failure(worker: int) -> str:
    own, launcher, suspect = f"worker {os.environ['PMI_RANK']}", _launcher_of(worker), None
    while launcher and not select.select([sys.stdin], [], [], 1)[0]:
        # It must be missing twice, since the launcher may only just be starting it.
        if (missing := _missing_worker(launcher)) and missing == suspect:
            return f"{missing} has ended before its first distributed call, while {own} waits for it"
        suspect = missing
    while os.getppid() == worker:
        time.sleep(_PAUSE)
    return f"{own} has ended abruptly{_how_it_ended(worker)}"


def _how_it_ended(process: int) -> str:
    if (status := _status(process))[:1] != ["Z"]:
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
    _watch(*map(int, sys.argv[1:]))
