"""Running a network over a table of utterances."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click
import numpy as np

from plait._src.base.errors import ArgumentError, DataError, PlaitError
from plait._src.base.messages import excerpt
from plait._src.cli.nnet3.models import read_acoustic_model, read_network
from plait._src.cli.nnet3.options import (
    KaldiCommand,
    computation_options,
    hints,
    log,
    option,
    refused,
    without_derivatives,
)
from plait._src.kaldi.files.specifiers import parse_specifier
from plait._src.kaldi.files.table_writing import Write, for_writing
from plait._src.kaldi.files.tables import Lookup, by_key, in_order
from plait._src.kaldi.network import Network
from plait._src.kaldi.tokens import Array, Reader, Writer

_FRAMES_PER_SECOND = 100


class _Skip(Exception):
    """Why an utterance gets no output. It is raised only where an option has asked for that."""


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Say which entry of a table an error is about."""
    try:
        yield
    except PlaitError as error:
        error.message = f"{subject}: {error.message}"
        raise


def _transform(
    source: str, target: str, write: Write, convert: Callable[[str, Array], Array], inputs: ExitStack
) -> None:
    """Write the result for each utterance. `inputs` has the other tables that are being read."""
    # Once glibc has seen a large block freed, it reuses those of each utterance and takes no fresh pages for them.
    np.empty(30 << 20, np.uint8)
    done = failed = frames = 0
    start = time.perf_counter()
    utterances = inputs.enter_context(in_order(source, Reader.matrix))
    with for_writing(target, write) as put:
        for key, features in utterances:
            try:
                with about(f"utterance {excerpt(key)}"):
                    put(key, convert(key, features))
            except _Skip as reason:
                warnings.warn(f"utterance {excerpt(key)} is skipped: {reason}", stacklevel=1)
                failed += 1
            else:
                done, frames = done + 1, frames + len(features)
        # An input may yet turn out to be damaged, or its command to have failed. The old results must then stay.
        inputs.close()
        if not done:
            raise DataError(f"no utterance of {source!r} has a result" if failed else f"{source!r} has no utterances")
    if frames:
        elapsed = time.perf_counter() - start
        factor = elapsed * _FRAMES_PER_SECOND / frames
        log(f"Time taken {elapsed:.3g}s: real-time factor assuming {_FRAMES_PER_SECOND} frames/sec is {factor:.3g}")
    log(f"Done {done} utterances, failed for {failed}")


def _output_dim(network: Network, model: str) -> int:
    if "output" not in network.outputs:
        raise ArgumentError(
            f"the network in {model!r} has no output node named 'output'",
            hint="Rename one with nnet3-copy --edits='rename-node old-name=... new-name=output'.",
        )
    return network.outputs["output"]


def _lacking(table: str, reason: str) -> Exception:
    if parse_specifier(table).is_on("p"):
        return _Skip(reason)
    return DataError(reason, hint=f"To leave such utterances out, add the option p, as in {excerpt('p,' + table)}.")


def _found(table: Lookup[Any], key: str, what: str) -> Any:
    if (value := table.get(key)) is None:
        raise _lacking(str(table.specifier), f"there is no {what} for {excerpt(key)} in {table.specifier.location!r}")
    return value


@click.command("nnet3-compute", cls=KaldiCommand)
@click.argument("model")
@click.argument("features")
@click.argument("outputs")
@option("frame-subsampling-factor", 1, "Give an output for every so many frames: 3 for chain models.", least=1)
@option("frames-per-chunk", 50, "The input frames that are evaluated together.", least=1)
@option("extra-left-context", 0, "Frames before each chunk, beyond those that the network needs.", least=0)
@option("extra-right-context", 0, "Frames after each chunk, beyond those that the network needs.", least=0)
@option("extra-left-context-initial", -1, "If not negative, the extra context at the start of an utterance.")
@option("extra-right-context-final", -1, "If not negative, the extra context at the end of an utterance.")
@option("ivectors", "", "A table with an i-vector for each utterance, or with --utt2spk for each speaker.")
@option("utt2spk", "", "A table with the speaker of each utterance.")
@option("online-ivectors", "", "A table with a matrix of i-vectors for each utterance.")
@option("online-ivector-period", 0, "The frames from one online i-vector to the next.", least=0)
@option("use-priors", False, "Subtract the logarithms of a .mdl file's priors.")
@option("acoustic-scale", 1.0, "A factor for the output, after the priors.")
@option("apply-exp", False, "Exponentiate the output, last of all.")
@computation_options
@without_derivatives
def compute(
    *,
    model: str,
    features: str,
    outputs: str,
    ivectors: str,
    utt2spk: str,
    online_ivectors: str,
    online_ivector_period: int,
    **options: Any,
) -> None:
    """Run a Kaldi network over a table of features, and write a table of matrices."""
    if ivectors and online_ivectors:
        raise ArgumentError("--ivectors and --online-ivectors cannot both be given")
    if online_ivectors and not online_ivector_period:
        raise ArgumentError("--online-ivectors needs --online-ivector-period")
    if utt2spk and not ivectors:
        raise ArgumentError("--utt2spk serves only to look up --ivectors")
    network = read_acoustic_model(model)[0] if options["use_priors"] else read_network(model)
    if ("ivector" in network.inputs) != bool(ivectors or online_ivectors):
        needs = "needs --ivectors or --online-ivectors" if "ivector" in network.inputs else "takes no i-vectors"
        raise ArgumentError(f"the network in {model!r} {needs}")
    _output_dim(network, model)
    with ExitStack() as inputs:
        speakers = inputs.enter_context(by_key(utt2spk, Reader.last_word)) if utt2spk else None
        single = inputs.enter_context(by_key(ivectors, Reader.vector)) if ivectors else None
        online = inputs.enter_context(by_key(online_ivectors, Reader.matrix)) if online_ivectors else None

        def convert(key: str, frames: Array) -> Array:
            if not len(frames):
                return frames
            owner = _found(speakers, key, "speaker") if speakers else key
            ivector = _found(single, owner, "i-vector") if single else None
            rows = _found(online, key, "online i-vector") if online else None
            return network.compute(frames, ivector, rows, online_ivector_period or None, **options)

        _transform(features, outputs, Writer.matrix, convert, inputs)


def _embedding(network: Network, frames: Array) -> Array:
    indexes = np.arange(len(frames))[:, None] * [0, 1, 0]
    run = network.compile({"input": indexes}, {"output": indexes[:1]}, training=False)
    row: Array = run.forward({"input": frames})["output"][0]
    return row


@click.command("nnet3-xvector-compute", cls=KaldiCommand)
@click.argument("model")
@click.argument("features")
@click.argument("vectors")
@option("chunk-size", -1, "If positive, average the x-vectors of chunks of so many frames.", least=-1)
@option("min-chunk-size", 100, "The fewest frames that an x-vector is taken from.")
@option("pad-input", True, "Lengthen a shorter chunk by repeating its ends. Otherwise it is left out.")
@computation_options
@without_derivatives
@hints({"cache-capacity": int, "use-shortcut": bool, "cached-compiler-in": str, "cached-compiler-out": str})
@refused(
    {
        "acoustic-scale": 1.0,
        "frame-subsampling-factor": 1,
        "frames-per-chunk": 50,
        "extra-left-context": 0,
        "extra-right-context": 0,
        "extra-left-context-initial": -1,
        "extra-right-context-final": -1,
    },
    "it has no effect on x-vectors, in Kaldi either",
)
def xvector_compute(
    *, model: str, features: str, vectors: str, chunk_size: int, min_chunk_size: int, pad_input: bool
) -> None:
    """Run a Kaldi speaker network over a table of features, and write a table of x-vectors."""
    network = read_network(model)
    dim = _output_dim(network, model)

    def convert(key: str, frames: Array) -> Array:
        if not len(frames) and pad_input:
            raise _lacking(features, "it has no frames")
        step = chunk_size if chunk_size > 0 else max(len(frames), 1)
        chunks = [frames[start : start + step] for start in range(0, len(frames), step)]
        if not (chunks := [chunk for chunk in chunks if pad_input or len(chunk) >= min_chunk_size]):
            raise _Skip(f"it has no chunk of at least {min_chunk_size} frames")
        total = np.zeros(dim)
        for chunk in chunks:
            lacking = max(0, min_chunk_size - len(chunk))
            padded = np.pad(chunk, ((lacking // 2, lacking - lacking // 2), (0, 0)), mode="edge")
            total += len(chunk) * _embedding(network, padded)
        return (total / sum(map(len, chunks))).astype(np.float32)

    with ExitStack() as inputs:
        _transform(features, vectors, Writer.vector, convert, inputs)
