"""The log, which is standard error until a configuration sends it to a file."""

from __future__ import annotations

import io
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from pathlib import Path
from typing import TextIO

from plait._src.cntk.brainscript.config import Block


def log(line: str = "") -> None:
    print(line, file=sys.stderr, flush=True)


def alert(message: str) -> None:
    """Log a warning or an error, and show it on the console wherever the log goes."""
    if isinstance(sys.stderr, _Log) and sys.stderr.console not in sys.stderr.targets:
        print(message, file=sys.stderr.console, flush=True)
    log(message)


def warn(message: str) -> None:
    alert(f"WARNING: {message}")


class _Log(io.TextIOBase):
    def __init__(self, targets: Sequence[TextIO], has_times: bool) -> None:
        self.targets, self.console = targets, sys.stderr
        self._has_times, self._is_at_line_start = has_times, True

    def write(self, text: str) -> int:
        shown = text
        if self._has_times and text:
            line_start = r"(?m)^(?=.)" if self._is_at_line_start else r"(?<=\n)(?=.)"
            shown = re.sub(line_start, time.strftime("%m/%d/%Y %H:%M:%S: "), text)
            self._is_at_line_start = text.endswith("\n")
        for target in self.targets:
            target.write(shown)
            target.flush()
        return len(text)


def _log_files(value: str, commands: Sequence[str], has_times: bool, worker: int, workers: int) -> list[str]:
    """Early versions add the commands' names to `stderr`, and later ones only do so with `timestamping`.

    A value without an extension may be meant for either, so both files are written.
    """
    path, rank = Path(value), f"rank{worker}" if workers > 1 else ""
    with_commands = f"{'_'.join([value, *commands])}.log{rank}"
    if has_times or path.is_dir() or value.endswith(("/", "\\")):
        return [with_commands]
    is_device = path.exists() and not path.is_file()
    plain = value + rank if worker else value
    return [plain] if path.suffix or is_device else [with_commands, plain]


@contextmanager
def logging_as_configured(root: Block, commands: Sequence[str], worker: int, workers: int) -> Iterator[None]:
    """Follow `stderr` and `timestamping`. Only the first worker logs to the console; others have their own files.

    A file keeps what earlier runs logged.
    """
    setting, has_times = root.find("stderr"), root.flag("timestamping", False)
    with ExitStack() as stack:
        targets: list[TextIO] = [] if worker else [sys.stderr]
        if setting and setting.text() not in ("", "-"):
            targets = []
            for path in map(Path, _log_files(setting.file_name(), commands, has_times, worker, workers)):
                try:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    targets.append(stack.enter_context(path.open("a", encoding="utf-8", errors="backslashreplace")))
                except OSError as error:
                    raise setting.error(f"the log {str(path)!r} cannot be written: {error.strerror}") from None
            log(f"Redirecting stderr to file {targets[0].name}")
        with redirect_stderr(_Log(targets, has_times)):
            yield
