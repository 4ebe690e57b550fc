"""The graph of all phone sequences, against which chain training weighs each transcript."""

from __future__ import annotations

import os

import numpy as np

from plait._src.base.errors import DataError, entry_point
from plait._src.base.files import FilePath
from plait._src.kaldi.files.fsts import load_fst
from plait._src.model.ops.recurrent.weighted_graphs import WeightedGraph

_STEPS_TO_AVERAGE = 100


def read_denominator(path: FilePath, may_run: bool) -> WeightedGraph:
    """A chunk may begin anywhere in an utterance, so each state starts with its share of the first hundred steps.

    It may also end anywhere. The final weights count only in making each state's probabilities add up to 1.
    """
    fst = load_fst(path, may_run)
    states = len(fst.final)
    with np.errstate(all="ignore"):
        probabilities = np.exp(fst.weights.astype(np.float64))
        leaving = np.bincount(fst.sources, probabilities, states) + np.exp(fst.final)
        probabilities /= np.where(leaving > 0, leaving, 1)[fst.sources]
        now, mean = np.exp(fst.initial), np.zeros(states)
        for _ in range(_STEPS_TO_AVERAGE):
            mean += now / _STEPS_TO_AVERAGE
            now = np.bincount(fst.targets, now[fst.sources] * probabilities, states)
            now = now / now.sum()
        if not np.isfinite(mean).all():
            message = f"{os.fspath(path)!r} has no path of {_STEPS_TO_AVERAGE} arcs, or its probabilities overflow"
            raise DataError(message, hint="Use the den.fst of chain-make-den-fst.")
        return WeightedGraph(fst.sources, fst.targets, fst.pdfs, fst.weights, initial=np.log(mean))


@entry_point
def load_denominator(path: FilePath) -> WeightedGraph:
    """Read the binary `den.fst` at `path` as a graph for `graph_log_likelihood`. Its labels are pdfs.

    As in chain training, a chunk may start in any state, weighted by its share of the graph's first hundred steps, and
    may end in any.
    """
    return read_denominator(path, may_run=False)
