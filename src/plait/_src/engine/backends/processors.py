"""How many processors this process can keep busy, and whether it still has the threads that it started with."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from plait._src.base.text import decoded

_FIRST_PROCESS = os.getpid()


def is_forked() -> bool:
    """Whether this is a child of the process that imported Plait. If so, it has none of its parent's threads."""
    return os.getpid() != _FIRST_PROCESS


def usable_processors(root: Path = Path("/")) -> int:
    """Those that its affinity allows, and no more than its container's quota of time pays for."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # A thread that is throttled holds up all the others at the next barrier, so a fraction is not worth a thread.
    return max(math.floor(min([allowed, *_quotas(root)])), 1)


def _quotas(root: Path) -> Iterator[float]:
    """In processors, for each of Linux's control groups around this process, of either version."""
    try:
        memberships = decoded((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, group = membership.split(":", 2)  # Version 2 names no controllers.
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        for folder in (PurePosixPath(group), *PurePosixPath(group).parents):
            place = root / "sys/fs/cgroup" / controllers / str(folder).lstrip("/")
            with contextlib.suppress(OSError, ValueError):  # "max" stands for no quota.
                contents = b" ".join((place / name).read_bytes() for name in files)
                quota, period = map(int, contents.split())
                if quota > 0:
                    yield quota / period
