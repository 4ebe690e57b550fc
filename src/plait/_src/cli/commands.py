"""The group of commands, and how it reports mistakes."""

from __future__ import annotations

import atexit
import errno
import gc
import importlib
import os
import warnings
from pathlib import Path
from typing import Any

import click

from plait._src.base.errors import PlaitError
from plait._src.cli.summary import printable

_COMMANDS = {
    "eval": ("looking", "evaluate"),
    "explain": ("looking", "show_schedule"),
    "info": ("looking", "info"),
    "check": ("check", "check"),
    "convert": ("convert", "convert"),
    "nnet3-am-adjust-priors": ("nnet3.acoustic", "am_adjust_priors"),
    "nnet3-am-copy": ("nnet3.models", "am_copy"),
    "nnet3-am-info": ("nnet3.acoustic", "am_info"),
    "nnet3-am-init": ("nnet3.acoustic", "am_init"),
    "nnet3-average": ("nnet3.combining", "average"),
    "nnet3-chain-combine": ("nnet3.combining", "chain_combine"),
    "nnet3-chain-compute-prob": ("nnet3.scoring", "chain_compute_prob"),
    "nnet3-chain-train": ("nnet3.training", "chain_train"),
    "nnet3-combine": ("nnet3.combining", "combine"),
    "nnet3-compute": ("nnet3.computing", "compute"),
    "nnet3-compute-from-egs": ("nnet3.scoring", "compute_from_egs"),
    "nnet3-compute-prob": ("nnet3.scoring", "compute_prob"),
    "nnet3-copy": ("nnet3.models", "copy"),
    "nnet3-info": ("nnet3.models", "info"),
    "nnet3-init": ("nnet3.models", "init"),
    "nnet3-show-progress": ("nnet3.scoring", "show_progress"),
    "nnet3-train": ("nnet3.training", "train"),
    "nnet3-xvector-compute": ("nnet3.computing", "xvector_compute"),
}
"""Each command's module, which is loaded only when it is needed, and its name there."""


class _Commands(click.Group):
    """Reports a mistake as one paragraph, unless PLAIT_TRACEBACK=full."""

    def list_commands(self, context: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            return None
        module, attribute = _COMMANDS[name]
        return getattr(importlib.import_module(f"plait._src.cli.{module}"), attribute)

    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        """Each summary is wrapped, where click would cut it short."""
        commands = {name: self.get_command(context, name) for name in self.list_commands(context)}
        with formatter.section("Commands"):
            formatter.write_dl([(name, x.get_short_help_str(200)) for name, x in commands.items() if x])

    def invoke(self, context: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(context)
        except (PlaitError, OSError, MemoryError) as error:
            if os.environ.get("PLAIT_TRACEBACK") == "full" or getattr(error, "errno", None) == errno.EPIPE:
                raise
            raise click.ClickException(_explanation(error)) from None


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {printable(str(message))}", err=True)


def _explanation(error: Exception) -> str:
    if isinstance(error, PlaitError):
        # The nearest line outside Plait, which notes cite as the user's, is here one of click's.
        notes = [note for note in error.notes if f" at {Path(click.core.__file__).name}:" not in note]
        lines = [error.message, *notes, *filter(None, [error.hint])]
        return "\n  ".join(map(printable, lines))
    if isinstance(error, OSError):
        return f"{error.strerror}: {error.filename!r}" if error.filename else str(error)
    return "there is not enough memory"


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="plait", message="%(prog)s %(version)s")
def main() -> None:
    """Look into, run and convert the models of Plait, CNTK, Kaldi and ONNX."""
    atexit.register(gc.freeze)  # Python would spend a tenth of a second on its last search for garbage.
