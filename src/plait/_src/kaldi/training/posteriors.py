"""The sums over chain training's graphs, with each pdf's posterior at each frame."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plait._src.base.errors import DataError
from plait._src.engine.autodiff import vjp
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.sizes import Atom, Symbol
from plait._src.engine.ir.types import BATCH, FLOAT32, INDEX, NONE, Array, Space, Type
from plait._src.engine.runtime.executable import Executable
from plait._src.kaldi.files.chain_examples import Supervision
from plait._src.kaldi.files.fsts import Fst
from plait._src.model.ops.recurrent.paths import log_sum_of_paths
from plait._src.model.ops.recurrent.weighted_graphs import WeightedGraph, padded_vectors, parts_of_graph
from plait._src.tensor.arcs import ArcVectors

_FRAMES = Space("frames")
_ARCS, _STATES, _LABELS = Symbol("arcs"), Symbol("states"), Symbol("labels")


class Paths(NamedTuple):
    log_sum: float
    """Of all sequences together."""
    posteriors: Array


class _Summing:
    """The programs for graphs whose arcs have rows in a space: they are shared, or each sequence's, or each frame's."""

    def __init__(self, arc_space: Space, leak: float, wants_posteriors: bool) -> None:
        build, state_space = Builder(), BATCH if arc_space == BATCH else NONE
        scores = build.input(Type(FLOAT32, _FRAMES, (_LABELS.size,)))
        arcs = ArcVectors(
            *(build.input(Type(dtype, arc_space, (_ARCS.size,))) for dtype in (INDEX, INDEX, INDEX, FLOAT32))
        )
        initial, final = (build.input(Type(FLOAT32, state_space, (_STATES.size,))) for _ in range(2))
        sums = log_sum_of_paths(scores, arcs, initial, final, leak)
        posteriors = vjp(build, [(sums, sums.full(1))], [scores]) if wants_posteriors else []
        self._run = Executable(build.finish([sums, *posteriors]), recurring=True)

    def __call__(self, scores: Array, sequences: int, graph: Sequence[Array]) -> Paths:
        """`graph` has a matrix for each part of a `WeightedGraph`. The rows of `scores` are ordered by time."""
        sizes: dict[Atom, int] = {_ARCS: graph[0].shape[1], _STATES: graph[-1].shape[1], _LABELS: scores.shape[1]}
        geometry = Geometry(sizes, {_FRAMES: Layout.of([len(scores) // sequences] * sequences)})
        (sums, *posteriors), _ = self._run([scores, *graph], geometry)
        return Paths(float(sums.sum(dtype=np.float64)), posteriors[0] if posteriors else np.zeros(0, FLOAT32))


def _matrices(graphs: Sequence[WeightedGraph]) -> list[Array]:
    dtypes = INDEX, INDEX, INDEX, FLOAT32, FLOAT32, FLOAT32
    return [
        padded_vectors(vectors, dtype) for dtype, *vectors in zip(dtypes, *map(parts_of_graph, graphs), strict=True)
    ]


def _times_of_states(fst: Fst) -> Array:
    """In a lattice, all paths to a state are equally long."""
    order = fst.sources.argsort(kind="stable")
    times = [-1] * len(fst.final)
    times[fst.start] = 0
    for source, target in zip(fst.sources[order].tolist(), fst.targets[order].tolist(), strict=True):
        times[target] = times[source] + 1
    found = np.array(times)
    if found[fst.start] or (found < 0).any() or (found[fst.targets] != found[fst.sources] + 1).any():
        raise DataError("the supervision is not a lattice whose states are in order, and each at one frame")
    return found


def _places_in_groups(groups: Array) -> Array:
    """For each element, how many earlier ones are in its group."""
    order, counts = groups.argsort(kind="stable"), np.bincount(groups)
    places = np.empty(len(groups), np.int64)
    places[order] = np.arange(len(groups)) - np.repeat(counts.cumsum() - counts, counts)
    return places


class Sums:
    """Over one denominator, and over any example's numerator."""

    def __init__(self, denominator: WeightedGraph, leak: float) -> None:
        self._denominator, self._leak = _matrices([denominator]), leak
        self._summing = functools.cache(_Summing)

    def of_denominator(self, scores: Array, sequences: int, wants_posteriors: bool) -> Paths:
        return self._summing(NONE, self._leak, wants_posteriors)(scores, sequences, self._denominator)

    def of_numerator(self, scores: Array, supervision: Supervision) -> Paths:
        if not supervision.is_end_to_end:
            return self._of_lattice(scores, supervision)
        graphs = [WeightedGraph(x.sources, x.targets, x.pdfs, x.weights, x.initial, x.final) for x in supervision.fsts]
        return self._summing(BATCH, 0.0, True)(scores, supervision.sequences, _matrices(graphs))

    def _of_lattice(self, scores: Array, supervision: Supervision) -> Paths:
        """It is one long sequence, whose every frame has a small graph of its own, with a score for each arc."""
        (fst,), length = supervision.fsts, len(scores)
        times = _times_of_states(fst)
        if times.max() != length or (fst.final[times < length] > -np.inf).any():
            raise DataError(f"the paths of the supervision do not all have the example's {length} frames")
        states, frames = _places_in_groups(times), times[fst.sources]
        places = _places_in_groups(frames)
        sequence, step = np.divmod(frames, supervision.frames)
        rows = step * supervision.sequences + sequence

        def by_frame(values: Array, dtype: np.dtype[np.generic], filler: float = 0) -> Array:
            matrix = np.full((length, places.max() + 1), filler, dtype)
            matrix[frames, places] = values
            return matrix

        initial, final = np.full((2, 1, states.max() + 1), -np.inf, FLOAT32)
        initial[0, states[fst.start]] = 0
        final[0, states[times == length]] = fst.final[times == length]
        ends = (by_frame(x, INDEX) for x in (states[fst.sources], states[fst.targets], places))
        graph = [*ends, by_frame(fst.weights, FLOAT32, -np.inf), initial, final]
        log_sum, of_arcs = self._summing(_FRAMES, 0.0, True)(by_frame(scores[rows, fst.pdfs], FLOAT32), 1, graph)
        posteriors = np.zeros(scores.shape, FLOAT32)
        np.add.at(posteriors.reshape(-1), rows * scores.shape[1] + fst.pdfs, of_arcs[frames, places])
        return Paths(log_sum, posteriors)
