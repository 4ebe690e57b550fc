"""Training on lattices, which is refused by name."""

from __future__ import annotations

from typing import NoReturn

from plait._src.base.errors import UnsupportedError, entry_point
from plait._src.model.graph.function import TensorLike


@entry_point
def lattice_sequence_with_softmax(
    label: TensorLike,
    prediction: TensorLike,
    loglikelihood: TensorLike,
    lattice: TensorLike,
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
    """Refused: Plait does not train on lattices. For a loss over whole sequences, use `ctc_loss`.

    It raises `UnsupportedError`. The arguments are there so that a CNTK script gets that message, and none is read.

    Args:
        label, prediction, loglikelihood, lattice: The operands.
        symListPath, phonePath, stateListPath, transProbPath, latticeConfigPath: The files that describe the lattices.
        hSmoothingWeight, frameDropThresh, doReferenceAlign: Settings of the loss.
        seqGammarUsesMBR, seqGammarAMF, seqGammarLMF, seqGammarBMMIFactor, seqGammarWordPen: Settings of the posteriors.
        name: The name of the result.
    """
    raise UnsupportedError(
        "lattice_sequence_with_softmax is not supported, nor is any training on lattices",
        hint="For a loss over whole sequences, use ctc_loss.",
    )
