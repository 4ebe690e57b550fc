"""`plait convert`."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import click

from plait._src.base.errors import ArgumentError, UnsupportedError
from plait._src.cli.comparison import NotCompared, Side, compare
from plait._src.cli.sources import ModelKind, kind_of, read_function
from plait._src.cli.summary import printable
from plait._src.formats.models import save_legacy_model
from plait._src.formats.onnx import require_onnx
from plait._src.model.graph.function import Function
from plait._src.model.streaming import Stream

_EXTENSIONS = {
    ".onnx": ModelKind.ONNX,
    **dict.fromkeys((".model", ".cmf", ".cntkmodel", ".dnn"), ModelKind.CNTK),
    **dict.fromkeys((".raw", ".mdl"), ModelKind.KALDI),
}
_TOLERANCE = 1e-3
_FOR_TARGETS = {
    "stream": ModelKind.ONNX,
    "ids": ModelKind.ONNX,
    "external_data": ModelKind.ONNX,
    "legacy": ModelKind.CNTK,
    "text": ModelKind.KALDI,
}


@click.command()
@click.argument("source", metavar="IN", type=click.Path(path_type=Path))
@click.argument("target", metavar="OUT", type=click.Path(path_type=Path))
@click.option("--node", multiple=True, metavar="NAME", help="Convert this node instead of the outputs.")
@click.option("--stream", is_flag=True, help="To ONNX: take a chunk at a time, with the state as inputs and outputs.")
@click.option("--ids", is_flag=True, help="To ONNX: give sparse one-hot inputs as integers.")
@click.option("--external-data", is_flag=True, help="To ONNX: write the weights to OUT.data.")
@click.option("--legacy", is_flag=True, help="To CNTK: write version 1.")
@click.option("--text", is_flag=True, help="To Kaldi: write text.")
@click.option("--frame-subsampling-factor", type=click.IntRange(1), help="From Kaldi: keep every Nth output frame.")
@click.option("--extra-left-context", type=click.IntRange(0), help="From Kaldi: more copies of the first frame.")
@click.option("--extra-right-context", type=click.IntRange(0), help="From Kaldi: more copies of the last frame.")
@click.option("--use-priors", is_flag=True, help="From Kaldi: subtract the logarithms of a .mdl file's priors.")
@click.option(
    "--tolerance", type=click.FloatRange(0, 1), help="How far the result may differ, of an output's largest value."
)
def convert(source: Path, target: Path, node: tuple[str, ...], tolerance: float | None, **options: Any) -> None:
    """Convert a model, and compare the result with it on random input.

    IN is a model of Plait, CNTK, Kaldi or ONNX. The extension of OUT chooses the format: .onnx; .model, .cmf,
    .cntkmodel or .dnn for Plait and CNTK; and from Kaldi also .raw or .mdl.
    """
    if (wanted := _EXTENSIONS.get(target.suffix.lower())) is None:
        raise ArgumentError(f"cannot tell a format from {target.name!r}", hint=f"End it in {', '.join(_EXTENSIONS)}.")
    kind = kind_of(source)
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    for_kaldi = {name: value for name, value in given.items() if name not in _FOR_TARGETS}
    general = {name: value for name, value in (("node", node or None), ("tolerance", tolerance)) if value is not None}
    _check_options(given | general, kind, wanted)
    if wanted is ModelKind.KALDI:
        _copy_kaldi(source, kind, target, binary=not options["text"])
        return
    function = read_function(source, node, **for_kaldi)
    if options["ids"] and not any(x.is_sparse for x in function.arguments):
        raise ArgumentError("--ids applies to sparse inputs, and the model has none")
    original = Side(function, source if kind is ModelKind.ONNX and not node else None)
    # A trial comes first, so that a wrong result replaces nothing.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        trial = Path(folder, target.name)
        _write(function, trial, wanted, options)
        result = Side(function, trial, options["stream"]) if wanted is ModelKind.ONNX else Side(Function.load(trial))
        verdict = _compared(original, result, _TOLERANCE if tolerance is None else tolerance)
    _write(function, target, wanted, options)
    click.echo(f"wrote {printable(str(target))}")
    click.echo(verdict)


def _check_options(given: dict[str, Any], kind: ModelKind, wanted: ModelKind) -> None:
    for name in given:
        if name in _FOR_TARGETS:
            applies = wanted is _FOR_TARGETS[name]
        else:
            applies = wanted is not ModelKind.KALDI and (name in ("node", "tolerance") or kind is ModelKind.KALDI)
        if not applies:
            raise ArgumentError(f"--{name.replace('_', '-')} does not apply from {kind.value} to {wanted.value}")


def _copy_kaldi(source: Path, kind: ModelKind, target: Path, binary: bool) -> None:
    from plait._src import kaldi
    from plait._src.kaldi.parts import parts_of, set_acoustic

    if kind is not ModelKind.KALDI:
        raise UnsupportedError(f"cannot convert from {kind.value} to Kaldi", hint="Write .onnx or .model instead.")
    network = kaldi.load(source)
    if target.suffix.lower() == ".raw":
        set_acoustic(network, None)
    elif parts_of(network).acoustic is None:
        raise UnsupportedError("a .mdl file needs a transition model, and a raw model has none", hint="Write .raw.")
    network.save(target, binary=binary)
    click.echo(f"wrote {printable(str(target))}")


def _write(function: Function, target: Path, kind: ModelKind, options: dict[str, Any]) -> None:
    if options["stream"]:
        Stream(function).export(target, external_weights=options["external_data"], ids=options["ids"])
    elif kind is ModelKind.ONNX:
        require_onnx()
        from plait._src.formats.onnx.export import export_model

        export_model(function, target, dynamic=True, external_weights=options["external_data"], as_ids=options["ids"])
    elif options["legacy"]:
        save_legacy_model(function, target)
    else:
        function.save(target)


def _compared(source: Side, result: Side, tolerance: float) -> str:
    try:
        difference = compare(source, result)
    except NotCompared as reason:
        return f"not compared with the source: {printable(str(reason))}"
    verdict = f"largest difference from the source on random input: {difference.largest:.1e}"
    if not difference.relative <= tolerance:
        raise click.ClickException(
            f"the models differ by more than {tolerance:g} of their values, so nothing was written; {verdict}\n"
            f"  That is {difference.relative:.1e} of their values. A quantised model may need a larger --tolerance."
        )
    return verdict
