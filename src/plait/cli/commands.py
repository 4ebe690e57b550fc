"""The commands and their options."""

from __future__ import annotations

import errno
import importlib
import os
import warnings
from pathlib import Path
from typing import Any

import click

from plait.cli.data import minibatches
from plait.cli.results import chosen_outputs, print_results, save_results
from plait.cli.sources import read_function
from plait.cli.summary import printable, summary
from plait.graph.explaining import explain
from plait.ir.errors import PlaitError
from plait.ops.leaves import combine
from plait.runtime.devices import gpu

_ELSEWHERE = {
    "check": ("check", "check"),
    "convert": ("convert", "convert"),
    **{
        f"nnet3-{name.replace('_', '-')}": ("nnet3", name)
        for name in ("am_copy", "compute", "copy", "info", "init", "train", "xvector_compute")
    },
}
"""The commands that have modules of their own, which are loaded only when one is needed."""


class _Commands(click.Group):
    """Reports a mistake as one paragraph, unless PLAIT_TRACEBACK=full."""

    def list_commands(self, context: click.Context) -> list[str]:
        return sorted([*self.commands, *_ELSEWHERE])

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in _ELSEWHERE:
            return self.commands.get(name)
        module, attribute = _ELSEWHERE[name]
        return getattr(importlib.import_module(f"plait.cli.{module}"), attribute)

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


@main.command()
@click.argument("model", type=click.Path())
def info(model: str) -> None:
    """Show a model's inputs, outputs, parameters and layers."""
    click.echo(summary(read_function(model)))


@main.command("eval")
@click.argument("model", type=click.Path())
@click.argument("data", nargs=-1)
@click.option("--field", "fields", multiple=True, metavar="INPUT=FIELD", help="Read an input from this CTF field.")
@click.option("--node", "nodes", multiple=True, metavar="NAME", help="Compute this node instead of the outputs.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write a .npy or .npz file instead of text.")
@click.option(
    "--batch-size", type=click.IntRange(1), default=1024, show_default=True, help="Samples or frames at a time."
)
def evaluate(
    model: str,
    data: tuple[str, ...],
    fields: tuple[str, ...],
    nodes: tuple[str, ...],
    output: Path | None,
    batch_size: int,
) -> None:
    """Evaluate a model, and print its outputs as CTF text.

    DATA is one CTF file, whose fields are named as the inputs are, or a .npy file for each input. With several
    inputs, write INPUT=FILE.npy.
    """
    outputs = chosen_outputs(read_function(model), nodes)
    function = combine(list(outputs.values()))
    results = (
        function.forward(batch, function.outputs)[1]
        for batch in minibatches(function.arguments, data, fields, batch_size)
    )
    if output is None:
        print_results(outputs, results)
    else:
        save_results(outputs, results, output)


@main.command("explain")
@click.argument("model", type=click.Path())
@click.option("--gradient", is_flag=True, help="Include the gradient of the outputs' sum, as in training.")
@click.option("--gpu", "number", type=int, metavar="N", help="For this GPU, with the way that each loop runs there.")
def show_schedule(model: str, gradient: bool, number: int | None) -> None:
    """Show the compiled schedule: buffers, loops, fused kernels and products."""
    text = explain(read_function(model), gradient, None if number is None else gpu(number))
    click.echo("\n".join(map(printable, text.split("\n"))))
