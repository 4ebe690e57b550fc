"""The `cntk` command, which runs CNTK's configuration files."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.metadata import version
from typing import Any

from plait._src.base.errors import ArgumentError, PlaitError
from plait._src.cli.summary import printable
from plait._src.cntk.brainscript.actions.commands import command_names, run_commands
from plait._src.cntk.brainscript.config import load
from plait._src.cntk.brainscript.running.log import alert, logging_as_configured, warn
from plait._src.engine.runtime.world import world

_USAGE = """\
Usage: cntk [--allow-shell] configFile=FILE[+FILE...] [key=value ...]

Runs the blocks that the configuration's `command` names. Later assignments
override earlier ones, and train=[SGD=[maxEpochs=4]] reaches into a block.

Options:
  --allow-shell  Let the plot action run its renderCmd.
  --version      Show the version.
  -h, --help     Show this text.

`plait check FILE [key=value ...]` checks a configuration without running it."""
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the `cntk` command, and return its exit status: 0, 1 after a mistake, or 130 after Ctrl-C.

    Args:
        arguments: The words of its command line, such as `["configFile=train.cntk", "deviceId=-1"]`. None takes them
            from `sys.argv`.

    Example:
        >>> from plait.cli.cntk import main
        >>> main(["--version"])
        cntk (Plait ...)
        0
    """
    arguments = sys.argv[1:] if arguments is None else arguments
    if not arguments or "-h" in arguments or "--help" in arguments:
        print(_USAGE, file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 1
    if "--version" in arguments:
        print(f"cntk (Plait {version('plait')})")
        return 0
    try:
        return _run(arguments)
    except OSError as error:
        if os.environ.get("PLAIT_TRACEBACK") == "full":
            raise
        print(f"The log cannot be written: {explanation(error)}", file=sys.stderr)
        return 1


def _run(arguments: Sequence[str]) -> int:
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = _show_warning
        try:
            settings = [argument for argument in arguments if argument != "--allow-shell"]
            if options := [argument for argument in settings if argument.startswith("-")]:
                raise ArgumentError(f"there is no option {options[0]}", hint="Settings are key=value. See cntk --help.")
            # MPI starts first: its launcher only notices the exit of a process that has joined.
            workers = world()
            root = load(settings).root
            stack.enter_context(logging_as_configured(root, command_names(root), workers.rank, workers.size))
            run_commands(root, settings, allows_shell="--allow-shell" in arguments)
        except (PlaitError, OSError, MemoryError) as error:
            if os.environ.get("PLAIT_TRACEBACK") == "full":
                raise
            alert(f"\nEXCEPTION occurred: {explanation(error)}")
            return 1
        except KeyboardInterrupt:
            alert("\nInterrupted.")
            return _INTERRUPTED
    return 0


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    warn(printable(str(message)))


def explanation(error: Exception) -> str:
    if isinstance(error, OSError) and not isinstance(error, PlaitError):
        return f"{error.strerror}: {error.filename!r}" if error.filename else str(error)
    if isinstance(error, MemoryError):
        return "there is not enough memory; try a smaller minibatchSize"
    return "\n".join(map(printable, str(error).split("\n")))
