"""The types whose inputs have CNTK's dialect."""

from dataclasses import replace

from plait._src.model.graph.dialects import Dialect
from plait._src.model.layers import typing

Tensor = replace(typing.Tensor, dialect=Dialect.CNTK)
SparseTensor = replace(typing.SparseTensor, dialect=Dialect.CNTK)
ParameterTensor = replace(typing.ParameterTensor, dialect=Dialect.CNTK)
Sequence = replace(typing.Sequence, dialect=Dialect.CNTK)
SequenceOver = replace(typing.SequenceOver, dialect=Dialect.CNTK)
