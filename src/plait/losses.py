"""Losses: what training makes small.

Most give a value for each sample or frame, which a `Trainer` adds up. `ctc_loss`, `transducer_loss` and
`graph_log_likelihood` give one for each sequence, and `lambda_rank` and `weighted_binary_cross_entropy` one for the
whole minibatch. Each is an ordinary operation, so losses can be scaled and added.
"""

from plait._src.model.ops.criteria import (
    binary_cross_entropy,
    cross_entropy_with_softmax,
    fmeasure,
    squared_error,
    weighted_binary_cross_entropy,
)
from plait._src.model.ops.lattices import lattice_sequence_with_softmax
from plait._src.model.ops.recurrent.ctc import ctc_loss
from plait._src.model.ops.recurrent.ranking import lambda_rank
from plait._src.model.ops.recurrent.transducer import transducer_loss
from plait._src.model.ops.recurrent.weighted_graphs import WeightedGraph, WeightedGraphInput, graph_log_likelihood
from plait._src.model.ops.similarities import cosine_distance, cosine_distance_with_negative_samples
from plait._src.model.ops.vocabularies import hierarchical_softmax_layer, nce_loss

__all__ = [
    "WeightedGraph",
    "WeightedGraphInput",
    "binary_cross_entropy",
    "cosine_distance",
    "cosine_distance_with_negative_samples",
    "cross_entropy_with_softmax",
    "ctc_loss",
    "fmeasure",
    "graph_log_likelihood",
    "hierarchical_softmax_layer",
    "lambda_rank",
    "lattice_sequence_with_softmax",
    "nce_loss",
    "squared_error",
    "transducer_loss",
    "weighted_binary_cross_entropy",
]
