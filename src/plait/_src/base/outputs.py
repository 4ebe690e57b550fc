"""Writing results, all or nothing.

A new file is written beside its place under a hidden name, and is renamed once all of it is on disk. Until then an
error, Ctrl-C or a kill leaves the old one as it was. A pipe or a device cannot be replaced, so it is written directly.

Several files cannot be renamed at once. `replacing_together` and `replacing_indexed` order their steps so that no
reader, Plait or not, ever finds old and new files mixed.
"""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from plait._src.base.drafts import NewFiles, create_like, hidden_files, hidden_name, is_stream, new_files, new_token
from plait._src.base.files import FilePath, as_path


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once the block has ended and all of it is on disk."""
    with replacing_together() as files, files.open(path) as file:
        yield file


@contextmanager
def replacing_together() -> Iterator[NewFiles]:
    """Files that take their places only once the block has ended and all of them are on disk.

    After a kill among the renames, the file that was opened first is in place, old or new. Each other is of the same
    age or is missing, and `current_versions` finds the whole set.
    """
    with new_files() as files:
        yield files
        targets = list(files.drafts)
        if len(targets) == 1:
            _rename_in_order(files.drafts)
        elif targets:
            _settle(targets)
            try:
                _pending(targets[0]).touch()
                # The first goes last: it is by its name that a later writer finds abandoned drafts.
                for target, draft in reversed(files.drafts.items()):
                    draft.replace(_pending(target))
                _sync_folders(targets)
                _pending(targets[0]).replace(_ready(targets[0]))
            finally:
                _despite_interrupt(lambda _: _settle(targets))


def current_versions(paths: Sequence[FilePath]) -> list[Path]:
    """Where to read files that `replacing_together` wrote, in the order of their writing."""
    places = [as_path(path) for path in paths]
    targets = [place.resolve() for place in places]
    # Without the first file, the set has never been in place or has been deleted since.
    if _pending(targets[0]).exists() or not targets[0].exists():
        return places
    return [new if new.exists() else place for new, place in zip(_waiting(targets), places, strict=True)]


def settle(paths: Sequence[FilePath]) -> None:
    """Finish or undo the renames of a set whose writer was killed. Only for whoever takes that writer's place."""
    _settle([as_path(path).resolve() for path in paths])


# A set's drafts are renamed to "pending" names. When all are, the first is renamed to "ready", and from then on the new
# set counts. So pending files are undone while the first's pending name is taken, and otherwise are put in place.


def _pending(target: Path) -> Path:
    return target.with_name(f".{target.name}.pending")


def _ready(target: Path) -> Path:
    return target.with_name(f".{target.name}.ready")


def _waiting(targets: Sequence[Path]) -> list[Path]:
    return [_ready(targets[0]), *map(_pending, targets[1:])]


def _settle(targets: Sequence[Path]) -> None:
    if _pending(targets[0]).exists():
        for target in reversed(targets):
            _pending(target).unlink(missing_ok=True)
        return
    moves = {new: target for new, target in zip(_waiting(targets), targets, strict=True) if new.exists()}
    for target in moves.values():
        if target != targets[0]:
            target.unlink(missing_ok=True)
    for new, target in moves.items():
        new.replace(target)
    _sync_folders(list(moves.values()))


@contextmanager
def replacing_indexed(
    data: FilePath, index: FilePath, index_for: Callable[[str], bytes], *, may_link: bool = True
) -> Iterator[BinaryIO]:
    """A new file of data, and a new index that refers into it, as a graph does to its weights.

    After the block, `index_for` gives the index's bytes for a path of the data. While the old data is replaced, the
    index in place refers to a spare of the new data, so it is right at every moment. The spare is a hard link, or a
    copy if `may_link` is false.
    """
    place = as_path(data)
    spare = hidden_name(place, new_token(), "spare")
    with new_files() as files, new_files() as interim:
        with files.open(data) as file:
            yield file
        try:
            if files.drafts and as_path(index).is_file() and not is_stream(index):
                _duplicate(files.drafts[place.resolve()], spare, may_link)
                with interim.open(index) as file:
                    file.write(index_for(str(spare)))
            with files.open(index) as file:
                file.write(index_for(os.fspath(data)))
        except BaseException:
            spare.unlink(missing_ok=True)
            raise

        def finish(is_repeat: bool) -> None:
            _rename_in_order(interim.drafts, is_repeat)
            _rename_in_order(files.drafts, is_repeat)
            for each in hidden_files(place, "spare"):
                each.unlink(missing_ok=True)

        _despite_interrupt(finish)


def _duplicate(original: Path, path: Path, may_link: bool) -> None:
    if may_link:
        with suppress(OSError):  # Not every file system has links.
            os.link(original, path)
            return
    with original.open("rb") as source, create_like(original, path) as copy:
        shutil.copyfileobj(source, copy)
        copy.flush()
        os.fsync(copy.fileno())


def _despite_interrupt(finish: Callable[[bool], None]) -> None:
    """Take the last steps to their end. `finish` is told whether it was interrupted before."""
    try:
        finish(False)
    except (KeyboardInterrupt, SystemExit):
        finish(True)
        raise


def _rename_in_order(drafts: Mapping[Path, Path], is_repeat: bool = False) -> None:
    for target, draft in drafts.items():
        if draft.exists() or not is_repeat:
            draft.replace(target)
            _sync_folders([target])


def _sync_folders(files: Iterable[Path]) -> None:
    """Put renames on disk, so that a power cut cannot reorder them. Windows and some file systems refuse."""
    if sys.platform == "win32":
        return
    for folder in {file.parent for file in files}:
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
