"""Trying a writer of files with a kill, Ctrl-C and a full disk at each of its steps."""

import errno
import itertools
import os
import shutil
import sys
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock

_watchers = []
_CHANGES = {"os.rename", "os.remove", "os.link", "os.truncate"}


def _audit(event, arguments):
    is_writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if _watchers and (is_writing or event in _CHANGES) and isinstance(arguments[0], str | Path):
        _before(event, arguments[0])


def _before(step, path="."):
    """The watcher's own steps are not watched, and nor are those elsewhere, as in the kernel cache."""
    if _watchers and Path(path).resolve().is_relative_to(Path.cwd().resolve()):
        watcher = _watchers.pop()
        try:
            watcher(step)
        finally:
            _watchers.append(watcher)


sys.addaudithook(_audit)


@contextmanager
def _watching(watcher):
    def fsync(descriptor):
        if not os.path.isdir(descriptor):
            _before("fsync")

    with mock.patch("os.fsync", fsync):
        _watchers.append(watcher)
        try:
            yield
        finally:
            _watchers.pop()


def _names():
    return sorted(str(path) for path in Path().rglob("*") if path.is_file())


def check_all_or_nothing(folder, save, read, is_whole_after_kill=None):
    """`save(version)` writes to the working folder, and raises if it fails. `read()` gives what is found there.

    Whatever stops `save(2)`, the result must be that of `save(1)` or that of `save(2)`. For a set that may lack files
    after a kill, `is_whole_after_kill(found, old, new)` judges instead.
    """
    start, numbers = folder / "start", itertools.count()
    start.mkdir()
    with chdir(start):
        save(1)
        old = read()

    def copy_of(original):
        return shutil.copytree(original, folder / str(next(numbers)), symlinks=True)

    steps, after_kills = [], []
    with chdir(copy_of(start)):
        with _watching(lambda step: (steps.append(step), after_kills.append(copy_of(".")))):
            save(2)
        new, new_names = read(), _names()
    assert new != old and "os.rename" in steps

    for left in after_kills:
        with chdir(left):
            assert is_whole_after_kill(read(), old, new) if is_whole_after_kill else read() in (old, new)
            save(2)
            assert (read(), _names()) == (new, new_names)

    def result_of(failure, moment):
        counter = itertools.count()

        def fail(step):
            if next(counter) == moment:
                raise failure

        with chdir(copy_of(start)):
            try:
                with _watching(fail):
                    save(2)
            except BaseException:
                return read(), _names()
        raise AssertionError(f"{failure!r} at step {moment} of {steps} went unreported")

    with chdir(start):
        old_names = _names()
    for moment, step in enumerate(steps):
        assert result_of(KeyboardInterrupt(), moment) in [(old, old_names), (new, new_names)], (moment, steps)
        if step in ("open", "fsync"):
            assert result_of(OSError(errno.ENOSPC, "No space left on device"), moment) == (old, old_names)
