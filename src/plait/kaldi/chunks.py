"""Evaluating an utterance in chunks, as `nnet3-compute` does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

import numpy as np

from plait import ops
from plait.ir.errors import DataError
from plait.ir.types import FLOAT32, Array
from plait.kaldi.descriptors import Failover, IfDefined, ReplaceIndex, Window
from plait.kaldi.spans import IVECTOR, timeless_steps
from plait.kaldi.steps import Step, groups_for
from plait.kaldi.utterances import Framing, UtteranceGraph

FRAMES_AT_ONCE = 3000
"""The input frames of one call. Memory does not grow beyond what these need."""
_STALEST_IVECTOR = 50
"""In frames: for how long the last online i-vector may stand in for missing ones."""


class Chunk(NamedTuple):
    """The times of its first and last outputs, and the frames that it gets before and after them."""

    first: int
    last: int
    left: int
    right: int


class Margins(NamedTuple):
    """The frames before and after a chunk, and what replaces them at the ends of the utterance."""

    left: int
    right: int
    initial: int
    final: int


def chunks_of(frames: int, period: int, size: int, margins: Margins) -> Iterator[Chunk]:
    end = (frames - 1) // period * period
    for first in range(0, frames, size):
        last = min(first + size - period, end)
        yield Chunk(
            first, last, margins.left if first else margins.initial, margins.right if last < end else margins.final
        )


def ignores_chunks(steps: Mapping[str, Step], output: str) -> bool:
    """Whether an output is the same however much input there is around it, and wherever its time is counted from."""
    groups = groups_for(steps, [output])
    timeless = timeless_steps(groups)
    return not any(
        isinstance(part, IfDefined | Failover | Window | ReplaceIndex) and not timeless.issuperset(part.names())
        for group in groups
        for step in group.members
        for part in step.parts()
    )


def online_ivector(ivectors: Array, period: int, chunk: Chunk) -> Array:
    time = (chunk.first + chunk.last) // 2
    if not len(ivectors) or (time // period - len(ivectors) + 1) * period > _STALEST_IVECTOR:
        raise DataError(
            f"{len(ivectors)} online i-vectors, one for every {period} frames, do not reach frame {time}",
            hint="Check online_ivector_period.",
        )
    return ivectors[min(time // period, len(ivectors) - 1)]


class ChunkEvaluator:
    """Runs batches of chunks that have the same framing."""

    def __init__(self, graph: UtteranceGraph) -> None:
        self._graph = graph
        self._wanted = [graph.output] if graph.mask is None else [graph.output, graph.mask]
        self._function = ops.combine(self._wanted)

    def __call__(
        self, features: Array, chunks: list[Chunk], ivector_for: Callable[[Chunk], Array] | None
    ) -> list[Array]:
        graph = self._graph
        times = (np.arange(chunk.first - chunk.left, chunk.last + chunk.right + 1) for chunk in chunks)
        data: dict[object, object] = {graph.inputs["input"]: [features.take(each, 0, mode="clip") for each in times]}
        if ivector_for and IVECTOR in graph.inputs:
            data[graph.inputs[IVECTOR]] = np.stack([ivector_for(chunk) for chunk in chunks])
        results = self._function.forward(data, self._wanted)[1]
        for chunk, flags in zip(chunks, results[graph.mask], strict=True) if graph.mask is not None else ():
            if not flags.all():
                raise DataError(
                    f"the output for frames {chunk.first} to {chunk.last} is not computable from their chunk",
                    hint="The network needs more frames: give a longer utterance or chunk, or extra context.",
                )
        return list(results[graph.output])


def evaluate(
    features: Array,
    chunks: Iterator[Chunk],
    period: int,
    dim: int,
    evaluator_for: Callable[[Framing], ChunkEvaluator],
    ivector_for: Callable[[Chunk], Array] | None,
) -> Array:
    output = np.empty((-(-len(features) // period), dim), FLOAT32)
    for (_, left, right), group in groupby(chunks, lambda x: (x.first // FRAMES_AT_ONCE, x.left, x.right)):
        batch, evaluator = list(group), evaluator_for(Framing(period, left, right, is_padded=True))
        for chunk, rows in zip(batch, evaluator(features, batch, ivector_for), strict=True):
            output[chunk.first // period : chunk.last // period + 1] = rows
    return output
