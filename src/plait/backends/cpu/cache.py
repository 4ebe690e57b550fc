"""Object code on disk, named by the hash of everything that went into it."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("PLAIT_CACHE") or platformdirs.user_cache_dir("plait", appauthor=False))


def _seal(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def load(key: str) -> bytes | None:
    """The code stored under a key. An entry that is missing, damaged or another key's gives None."""
    try:
        entry = (cache_folder() / key).read_bytes()
    except OSError:
        return None
    return entry[32:] if entry[:32] == _seal(key, entry[32:]) else None


def store(key: str, code: bytes) -> None:
    """Entries appear whole or not at all, so processes can share the folder. Failing to write only costs time."""
    folder = cache_folder()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, name = tempfile.mkstemp(dir=folder, suffix=".part")
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_seal(key, code) + code)
            os.replace(name, folder / key)
        finally:
            Path(name).unlink(missing_ok=True)
