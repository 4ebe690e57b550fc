"""CNTK's module of this name."""

from plait._src.model.layers.typing import (
    ParameterTensor,
    Sequence,
    SequenceOver,
    Signature,
    SparseTensor,
    Tensor,
    tensor,
)

__all__ = ["ParameterTensor", "Sequence", "SequenceOver", "Signature", "SparseTensor", "Tensor", "tensor"]
