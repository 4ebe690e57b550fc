"""Archives and `scp` lists of matrices, vectors and tokens, through kaldi-native-io."""

from __future__ import annotations

import math
import os
import re
import struct
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from plait._src.base.errors import DataError, UnsupportedError
from plait._src.base.files import existing_file
from plait._src.base.messages import excerpt, how_to_install
from plait._src.kaldi.files.specifiers import Specifier, parse_specifier, read_list, without_range
from plait._src.kaldi.locations import STANDARD_STREAM, input_stream, is_command
from plait._src.kaldi.tokens import LONGEST_TOKEN

Contents = Literal["FloatMatrix", "FloatVector", "Token"]

_COMPLAINT = re.compile(r"^.*kaldi_native_io.*\n\[[EW]\] (?:Exception caught .*\n\[E\] )?(.*)(?:\nx: .*)?\n*", re.M)
_HEADER = re.compile(rb"(?:\s*\S+ )??\0B(?:([FD]M) .(....).(....)|([FD]V) .(....)|(CM[23]?) .{8}(....)(....))", re.S)
_ITEM_SIZES = {b"FM": 4, b"FV": 4, b"DM": 8, b"DV": 8, b"CM": 1, b"CM2": 2, b"CM3": 1}


def _library() -> Any:
    try:
        import kaldi_native_io
    except ImportError:
        raise UnsupportedError("archives and scp lists need kaldi-native-io", hint=how_to_install("kaldi")) from None
    return kaldi_native_io


def blank_matrix(rows: int, columns: int) -> Any:
    """A matrix to fill through its `numpy()`. A table writes it without the copy that it makes of an array."""
    return _library().FloatMatrix(np.empty((rows, columns), np.float32))


def _skip_binary_object(file: IO[bytes]) -> bool:
    """The library takes memory for whatever size a header claims, so those in files are checked first."""
    start, end = file.tell(), os.fstat(file.fileno()).st_size
    if not (header := _HEADER.match(file.read(LONGEST_TOKEN))):
        return False
    token, *packed = filter(None, header.groups())
    shape = [struct.unpack("<i", size)[0] for size in packed]
    length = math.prod(shape) * _ITEM_SIZES[token] + (8 * shape[1] if token == b"CM" else 0)
    if min(shape) < 0 or start + header.end() + length > end:
        raise DataError(
            f"cannot read {file.name!r} at byte {start + header[0].index(token + b' ')}: {token.decode()} of shape"
            f" {tuple(shape)} does not fit in the rest of the file",
            hint="It may be damaged or only partly copied.",
        )
    file.seek(start + header.end() + length)
    return True


def _check_sizes(place: str, is_archive: bool) -> None:
    if place in STANDARD_STREAM or is_command(place):
        return
    if is_archive and not re.search(r":[0-9]+$", place) and not existing_file(place).is_file():
        return
    with input_stream(place, may_run=False) as file:
        while _skip_binary_object(file) and is_archive:
            pass


class Table:
    """An open table. The library complains on the process's standard error, from where its words are taken."""

    def __init__(self, kind: str, specifier: Specifier, verb: str, folder: Path, log: IO[bytes]) -> None:
        self._name, self._verb, self._log, self._heard = str(specifier), verb, log, 0
        self._is_sorted, places = not {"s", "cs"}.isdisjoint(specifier.options), [specifier.location]
        self._is_permissive, self._is_lookup = "p" in specifier.options, kind.startswith("Random")
        self._last_key = ""
        if specifier.is_list:
            entries = read_list(specifier.location)
            places = [without_range(place) for _, place in entries]
            text = "".join(f"{key} {place}\n" for key, place in entries)
            (folder / "list").write_bytes(text.encode(errors="surrogateescape"))
            specifier = specifier._replace(location=str(folder / "list"))
        # A lookup in a long list reads few of its entries, so those are left to the library.
        if verb == "read" and not self._is_permissive and not (specifier.is_list and self._is_lookup):
            for place in places:
                _check_sizes(place, not specifier.is_list)
        # The library's finaliser fails on a table that could not be opened.
        table_class = type(kind, (getattr(_library(), kind),), {"__del__": lambda self: None})
        with self._listening():
            self._table = table_class(str(specifier))

    @contextmanager
    def _listening(self, is_strict: bool = True) -> Iterator[None]:
        """The library merely warns of a damaged entry or a full disk, and goes on as if the table had ended."""
        sys.stderr.flush()
        standard_error, failure = os.dup(2), None
        os.dup2(self._log.fileno(), 2)
        try:
            yield
        except (RuntimeError, UnicodeError, TypeError) as error:
            failure = f"{error}\n"
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)
        with Path(self._log.name).open("rb") as log:
            log.seek(self._heard)
            said = log.read().decode(errors="replace")
            self._heard = log.tell()
        sys.stderr.write(_COMPLAINT.sub("", said))  # What the commands of a pipe have printed.
        complaints = [" ".join(text.split()) for text in _COMPLAINT.findall(said + (failure or ""))]
        if failure or (complaints and is_strict and not self._is_permissive):
            place = f" after the entry {excerpt(self._last_key)}" if self._last_key else ""
            reason = complaints[0] if complaints else str(failure).strip()
            raise DataError(f"cannot {self._verb} {self._name!r}{place}: {reason[:300]}")
        if complaints:
            warnings.warn(f"{self._name}: {complaints[0][:300]}", stacklevel=2)

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        """Each value lies in the library's memory, and lasts until the next is asked for."""
        while True:
            with self._listening():
                if self._table.done:
                    return
                entry = self._table.key.removeprefix("\ufeff"), self._table.value
            yield entry
            self._last_key = entry[0]
            with self._listening():
                self._table.next()

    def get(self, key: str) -> Any:
        with self._listening():
            # The library takes a byte-order mark for part of the first key. Sorted tables allow no second look.
            spellings = [key] if self._is_sorted else [key, "\ufeff" + key]
            value = next((self._table[each] for each in spellings if each in self._table), None)
            return value.copy() if isinstance(value, np.ndarray) else value

    def write(self, key: str, value: Any) -> None:
        with self._listening():
            (self._table if isinstance(value, np.ndarray) else self._table._impl).write(key, value)

    def close(self) -> None:
        # Lookups may leave a pipe unread, and its command then fails.
        with self._listening(is_strict=not self._is_lookup):
            self._table.close()


@contextmanager
def _opened(kind: str, specifier: Specifier, verb: str) -> Iterator[Table]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        table = Table(kind, specifier, verb, folder, stack.enter_context((folder / "log").open("ab")))
        try:
            yield table
        except BaseException:
            with suppress(DataError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                table.close()
            raise
        table.close()


def in_order(specifier: str, contents: Contents) -> AbstractContextManager[Table]:
    return _opened(f"Sequential{contents}Reader", parse_specifier(specifier), "read")


def by_key(specifier: str, contents: Contents) -> AbstractContextManager[Table]:
    return _opened(f"RandomAccess{contents}Reader", parse_specifier(specifier), "read")


def for_writing(specifier: str, contents: Contents) -> AbstractContextManager[Table]:
    return _opened(f"{contents}Writer", parse_specifier(specifier, writing=True), "write")
