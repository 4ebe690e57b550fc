"""Object code on disk, named by the hash of everything that went into it.

Entries are run as code, so only those that no other user could have written are believed.
"""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
import re
import stat
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import platformdirs

from plait._src.base.errors import ArgumentError

DEFAULT_MEBIBYTES = 256
_LARGEST_ENTRY = 1 << 26
_BLOCK = 4096
_SEAL_BYTES = hashlib.sha256().digest_size
_OURS = re.compile(r"[0-9a-f]{40}(\w+\.part)?")
"""The folder may hold other files, which are left alone."""
_ABANDONED_AFTER_SECONDS = 3600
_SAFE_OPENING = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)

_room: dict[tuple[Path, int], int] = {}
"""For a folder and its limit, the bytes that this process may add before it looks at the folder again."""


def cache_folder() -> Path:
    return Path(os.environ.get("PLAIT_CACHE") or platformdirs.user_cache_dir("plait", appauthor=False))


def _limit() -> int:
    setting = os.environ.get("PLAIT_CACHE_SIZE", "").strip() or DEFAULT_MEBIBYTES
    with contextlib.suppress(ValueError):
        if 0 <= float(setting) < math.inf:
            return int(float(setting) * 2**20)
    raise ArgumentError(f"PLAIT_CACHE_SIZE is {setting!r}; it must be a number of mebibytes")


def _seal(key: str, code: bytes) -> bytes:
    """What an entry starts with, to show that the rest is whole and belongs to its key."""
    return hashlib.sha256(key.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    """Windows has no owners or modes here. There the default folder is within the user's own profile."""
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def load(key: str) -> bytes | None:
    """The code stored under a key. An entry that is missing, damaged, another key's or another user's gives None."""
    path = cache_folder() / key
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _SAFE_OPENING)) as file:
            status = os.fstat(file.fileno())
            is_sound = stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_ENTRY and _is_private(status)
            entry = file.read() if is_sound else b""
    except OSError:
        return None
    seal, code = entry[:_SEAL_BYTES], entry[_SEAL_BYTES:]
    if seal != _seal(key, code):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # The entries that were used longest ago go first.
    return code


def store(key: str, code: bytes) -> None:
    """Entries appear whole or not at all, so processes can share the folder. Failing to write only costs time."""
    folder = cache_folder()
    limit = _limit()
    entry = _seal(key, code) + code
    size = _on_disk(len(entry))
    if size > limit:
        return
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _room.get((folder, limit), 0) < size:
            # A little at a time, since other processes may be adding entries too.
            _room[folder, limit] = max(size, limit // 16)
            _trim(folder, limit - _room[folder, limit])
        _room[folder, limit] -= size
        handle, name = tempfile.mkstemp(dir=folder, prefix=key, suffix=".part")
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(entry)
            os.replace(name, folder / key)
        finally:
            Path(name).unlink(missing_ok=True)


def _on_disk(size: int) -> int:
    return math.ceil(size / _BLOCK) * _BLOCK


class _EntryFile(NamedTuple):
    last_used: float
    size: int
    path: Path


def _trim(folder: Path, allowed: int) -> None:
    """Remove what writers abandoned, and the entries that were used longest ago, until so many bytes remain."""
    entries = []
    for path in folder.iterdir():
        if not _OURS.fullmatch(path.name):
            continue
        with contextlib.suppress(OSError):  # Another process may have removed it.
            status = path.lstat()
            if not path.suffix:
                entries.append(_EntryFile(status.st_mtime, _on_disk(status.st_size), path))
            elif time.time() - status.st_mtime > _ABANDONED_AFTER_SECONDS:
                path.unlink()
    total = 0
    for entry in sorted(entries, reverse=True):
        total += entry.size
        if total > allowed:
            with contextlib.suppress(OSError):
                entry.path.unlink()
