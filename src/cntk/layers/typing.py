"""CNTK's module of this name."""

from plait._src.cntk.dialect.types import ParameterTensor, Sequence, SequenceOver, SparseTensor, Tensor
from plait._src.model.layers.typing import Signature, tensor

__all__ = ["ParameterTensor", "Sequence", "SequenceOver", "Signature", "SparseTensor", "Tensor", "tensor"]
