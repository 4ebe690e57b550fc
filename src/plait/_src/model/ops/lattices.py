"""Training on lattices, which is refused by name."""

from typing import Any, NoReturn

from plait._src.base.errors import UnsupportedError, entry_point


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
        hint="For a loss over whole sequences, use ctc_loss.",
    )
