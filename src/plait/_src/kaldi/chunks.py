"""Evaluating an utterance in chunks, as `nnet3-compute` does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, DataError
from plait._src.engine.ir.types import Array
from plait._src.kaldi.computation import as_matrix
from plait._src.kaldi.descriptors import Descriptor, Failover, IfDefined, ReplaceIndex, Round, Switch, Window
from plait._src.kaldi.spans import IVECTOR, timeless_steps
from plait._src.kaldi.steps import Step, groups_for
from plait._src.kaldi.utterances import Framing, UtteranceGraph
from plait._src.model import ops
from plait._src.model.graph.evaluation import Evaluator
from plait._src.model.graph.facts import node_of

FRAMES_AT_ONCE = 1200
"""The input frames of one call: enough to make their margins cheap, and few enough for a layer to stay in the cache."""
OUTPUTS_ROUNDED_TO = 8
"""Where chunks make no difference. With few different lengths, the tables for each are built only once."""
_STALEST_IVECTOR = 50
"""In frames: for how long the last online i-vector may stand in for missing ones."""


class Chunk(NamedTuple):
    """The times of its first and last outputs, and the frames that it gets before and after them."""

    first: int
    last: int
    left: int
    right: int


IvectorSource = Callable[[Chunk], Array]


class Margins(NamedTuple):
    """The frames before and after a chunk, and what replaces them at the ends of the utterance."""

    left: int
    right: int
    initial: int
    final: int

    @classmethod
    def around(cls, context: tuple[int, int], left: int, right: int, initial: int = -1, final: int = -1) -> Margins:
        """A network's context, widened by the extra frames that the options ask for."""
        left, right = whole_number(left, "extra_left_context", 0), whole_number(right, "extra_right_context", 0)
        initial = whole_number(initial, "extra_left_context_initial")
        final = whole_number(final, "extra_right_context_final")
        extras = left, right, left if initial < 0 else initial, right if final < 0 else final
        return cls(*(own + extra for own, extra in zip(context * 2, extras, strict=True)))


def chunks_of(frames: int, period: int, size: int, margins: Margins) -> Iterator[Chunk]:
    end = (frames - 1) // period * period
    for first in range(0, frames, size):
        last = min(first + size - period, end)
        yield Chunk(
            first, last, margins.left if first else margins.initial, margins.right if last < end else margins.final
        )


def ignores_chunks(steps: Mapping[str, Step], output: str, unit: int) -> bool:
    """Whether an output is the same however much input surrounds it, and whichever multiple of `unit` is time 0."""
    groups = groups_for(steps, [output])
    timeless = timeless_steps(groups)

    def notices(part: Descriptor) -> bool:
        if isinstance(part, Round | Switch):
            return unit % (part.modulus if isinstance(part, Round) else len(part.parts)) != 0
        return isinstance(part, IfDefined | Failover | Window | ReplaceIndex) and not timeless.issuperset(part.names())

    return not any(notices(part) for group in groups for step in group.members for part in step.parts())


def ivector_source(dim: int | None, single: Any, online: Any, period: int | None) -> IvectorSource | None:
    """Checks `compute`'s arguments against the dimension of the network's i-vectors, if it has any."""
    if dim is None:
        if single is not None or online is not None:
            raise ArgumentError("the network has no input named 'ivector', and so takes no i-vectors")
        return None
    if (single is None) == (online is None):
        raise ArgumentError(f"the network needs i-vectors of dimension {dim}: pass one of ivector and online_ivectors")
    if single is None:
        rows = as_matrix(online, "online_ivectors", None, dim)
        return partial(_online_ivector, rows, whole_number(period, "online_ivector_period", 1))
    (row,) = as_matrix(np.atleast_2d(single), "the i-vector", 1, dim)
    return lambda _: row


def _online_ivector(ivectors: Array, period: int, chunk: Chunk) -> Array:
    time = (chunk.first + chunk.last) // 2
    if not len(ivectors) or (time // period - len(ivectors) + 1) * period > _STALEST_IVECTOR:
        raise DataError(
            f"{len(ivectors)} online i-vectors, one for every {period} frames, do not reach frame {time}",
            hint="Check online_ivector_period.",
        )
    return ivectors[min(time // period, len(ivectors) - 1)]


class ChunkEvaluator:
    """Runs batches of consecutive chunks that have the same framing. A lone chunk may reach past the end."""

    def __init__(self, graph: UtteranceGraph) -> None:
        self._inputs = graph.inputs
        self._wanted = (graph.output,) if graph.mask is None else (graph.output, graph.mask)
        self._evaluator = Evaluator(node_of(ops.combine(self._wanted)))

    def __call__(self, features: Array, chunks: list[Chunk], ivector_for: IvectorSource | None, out: Array) -> None:
        times = (np.arange(chunk.first - chunk.left, chunk.last + chunk.right + 1) for chunk in chunks)
        data: dict[object, object] = {self._inputs["input"]: [features.take(each, 0, mode="clip") for each in times]}
        if ivector_for and IVECTOR in self._inputs:
            data[self._inputs[IVECTOR]] = np.stack([ivector_for(chunk) for chunk in chunks])
        (result, *masks), _ = self._evaluator.forward(data, self._wanted, ())
        assert result.layout is not None
        places = result.layout.position
        if masks and (missing := (masks[0].rows.reshape(-1) == 0) & (places < len(out))).any():
            chunk = chunks[result.layout.owner[missing].min()]
            raise DataError(
                f"the output for frames {chunk.first} to {chunk.last} is not computable from their chunk",
                hint="The network needs more frames: give a longer utterance or chunk, or extra context.",
            )
        if len(chunks) == 1:
            out[: len(places)] = result.rows[: len(out)]
        else:
            out[places] = result.rows


def evaluate(
    features: Array,
    chunks: Iterator[Chunk],
    period: int,
    evaluator_for: Callable[[Framing], ChunkEvaluator],
    ivector_for: IvectorSource | None,
    out: Array,
) -> None:
    for (_, left, right), group in groupby(chunks, lambda x: (x.first // FRAMES_AT_ONCE, x.left, x.right)):
        batch, evaluator = list(group), evaluator_for(Framing(period, left, right, is_padded=True))
        evaluator(features, batch, ivector_for, out[batch[0].first // period :])
