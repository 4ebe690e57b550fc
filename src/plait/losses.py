"""Losses: what training makes small."""

from typing import Any, NoReturn

from plait.ir.errors import UnsupportedError, entry_point
from plait.ops.criteria import (
    binary_cross_entropy,
    cross_entropy_with_softmax,
    fmeasure,
    squared_error,
    weighted_binary_cross_entropy,
)
from plait.ops.recurrent.ranking import lambda_rank
from plait.ops.similarities import cosine_distance, cosine_distance_with_negative_samples
from plait.ops.vocabularies import hierarchical_softmax_layer, nce_loss


@entry_point
def lattice_sequence_with_softmax(
    label: Any,
    prediction: Any,
    loglikelihood: Any,
    lattice: Any,
    symListPath: str,
    phonePath: str,
    stateListPath: str,
    transProbPath: str,
    latticeConfigPath: str = "LatticeNode.config",
    hSmoothingWeight: float = 0.95,
    frameDropThresh: float = 1e-10,
    doReferenceAlign: bool = False,
    seqGammarUsesMBR: bool = False,
    seqGammarAMF: float = 14.0,
    seqGammarLMF: float = 14.0,
    seqGammarBMMIFactor: float = 0.0,
    seqGammarWordPen: float = 0.0,
    name: str = "",
) -> NoReturn:
    """Not supported: it raises `UnsupportedError`."""
    raise UnsupportedError(
        "lattice_sequence_with_softmax is not supported, nor is any training on lattices",
        hint="For a loss over whole sequences, use CTC: forward_backward.",
    )


__all__ = [
    "binary_cross_entropy",
    "cosine_distance",
    "cosine_distance_with_negative_samples",
    "cross_entropy_with_softmax",
    "fmeasure",
    "hierarchical_softmax_layer",
    "lambda_rank",
    "lattice_sequence_with_softmax",
    "nce_loss",
    "squared_error",
    "weighted_binary_cross_entropy",
]
