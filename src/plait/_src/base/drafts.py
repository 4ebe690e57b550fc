"""New files under hidden names, each beside the file that it is to replace. `outputs.py` puts them in place."""

from __future__ import annotations

import errno
import glob
import os
import re
import secrets
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from plait._src.base.errors import DataError
from plait._src.base.files import FilePath, as_path

_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr|fd/\d+)|/proc/\w+/fd/\d+")
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_NAME_KEPT = 40
"""Characters. A hidden name must fit wherever the file's own does."""


def is_stream(path: FilePath) -> bool:
    """Whether it is a pipe, a device, or a descriptor that the shell has opened, even on a file."""
    place = as_path(path)
    if _DESCRIPTOR.fullmatch(os.path.abspath(place)):
        return True
    return os.path.exists(place) and not place.is_file() and not place.is_dir()


class NewFiles:
    """Files that are being written under hidden names. A stream among them gets its bytes at once."""

    def __init__(self) -> None:
        self.drafts: dict[Path, Path] = {}
        """The hidden file that will replace each target."""
        self._token = new_token()
        self._abandoned_tokens: list[str] = []
        self._claim = ExitStack()

    @contextmanager
    def open(self, path: FilePath) -> Iterator[BinaryIO]:
        """The file is on disk and closed when the block ends, so a set may have any number."""
        try:
            if is_stream(path):
                with as_path(path).open("ab") as stream:
                    yield stream
                return
            with self._create(path) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            if error.errno in _NO_ROOM and error.filename is None:
                error.filename = os.fspath(path)
            raise

    def _create(self, path: FilePath) -> BinaryIO:
        target = as_path(path).resolve()
        if target.is_dir():
            raise DataError(f"cannot save to {os.fspath(path)!r}, which is a folder")
        if target in self.drafts:
            raise DataError(f"two results would both be saved to {os.fspath(path)!r}")
        target.parent.mkdir(parents=True, exist_ok=True)
        is_first = not self.drafts
        if is_first:
            self._abandoned_tokens = _remove_abandoned_drafts(target)
        for token in self._abandoned_tokens:
            hidden_name(target, token).unlink(missing_ok=True)
        draft = self.drafts[target] = hidden_name(target, self._token)
        while True:
            file = create_like(target, draft)
            if is_first:
                _lock(file, self._claim)
            # Another writer may have taken it for abandoned before it was locked.
            if draft.exists():
                return file
            file.close()

    def discard(self) -> None:
        # The first goes last: it is by its name that a later writer finds the others.
        with self._claim:
            for draft in reversed(self.drafts.values()):
                draft.unlink(missing_ok=True)


@contextmanager
def new_files() -> Iterator[NewFiles]:
    files = NewFiles()
    try:
        yield files
    finally:
        files.discard()


def new_token() -> str:
    return secrets.token_hex(4)


def hidden_name(target: Path, token: str, kind: str = "partial") -> Path:
    return target.with_name(f"{_prefix(target)}.{token}.{kind}")


def hidden_files(target: Path, kind: str = "partial") -> list[Path]:
    return list(target.parent.glob(f"{glob.escape(_prefix(target))}.*.{kind}"))


def _prefix(target: Path) -> str:
    return f".{target.name[:_NAME_KEPT]}.{zlib.crc32(os.fsencode(target.name)):08x}"


def create_like(original: Path, path: Path) -> BinaryIO:
    """A new file that is at no moment open to more people than the original, if there is one."""
    if not original.exists():
        return path.open("xb")
    status = original.stat()
    file = open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    if sys.platform != "win32":
        with suppress(OSError):  # Only a member of the group may.
            os.fchown(file.fileno(), -1, status.st_gid)
        with suppress(OSError):  # Not every file system has modes.
            os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode))
    return file


def _remove_abandoned_drafts(target: Path) -> list[str]:
    """Delete what killed writers have left. Returns their tokens."""
    tokens = []
    for draft in hidden_files(target):
        with suppress(OSError):
            _remove_unless_in_use(draft)
            tokens.append(draft.suffixes[-2].removeprefix("."))
    return tokens


if sys.platform == "win32":
    # An open file cannot be deleted there, which serves as the lock.

    def _lock(file: BinaryIO, until: ExitStack) -> None:
        pass

    def _remove_unless_in_use(draft: Path) -> None:
        draft.unlink()

else:
    import fcntl

    def _lock(file: BinaryIO, until: ExitStack) -> None:
        descriptor = os.dup(file.fileno())
        until.callback(os.close, descriptor)
        with suppress(OSError):  # Where there are no locks, no draft is ever taken for abandoned.
            fcntl.flock(descriptor, fcntl.LOCK_EX)

    def _remove_unless_in_use(draft: Path) -> None:
        with open(draft, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            draft.unlink()
