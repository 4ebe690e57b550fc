"""The commands that look into a model, or evaluate it."""

from __future__ import annotations

from pathlib import Path

import click

from plait._src.cli.data import minibatches
from plait._src.cli.results import chosen_outputs, print_results, save_results
from plait._src.cli.sources import read_function
from plait._src.cli.summary import printable, summary
from plait._src.engine.runtime.devices import gpu
from plait._src.model.graph.explaining import explain
from plait._src.model.ops.leaves import combine


@click.command()
@click.argument("model", type=click.Path())
def info(model: str) -> None:
    """Show a model's inputs, outputs, parameters and layers."""
    click.echo(summary(read_function(model)))


@click.command("eval")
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


@click.command("explain")
@click.argument("model", type=click.Path())
@click.option("--gradient", is_flag=True, help="Include the gradient of the outputs' sum, as in training.")
@click.option("--gpu", "number", type=int, metavar="N", help="For this GPU, with the way that each loop runs there.")
def show_schedule(model: str, gradient: bool, number: int | None) -> None:
    """Show the compiled schedule: buffers, loops, fused kernels and products."""
    text = explain(read_function(model), gradient, None if number is None else gpu(number))
    click.echo("\n".join(map(printable, text.split("\n"))))
