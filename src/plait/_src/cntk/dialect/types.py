"""The types whose inputs have CNTK's dialect."""

from dataclasses import replace
from typing import Any, TypeVar

from plait._src.model.graph.dialects import Dialect
from plait._src.model.layers import typing

_Kind = TypeVar("_Kind")


def _in_dialect(kind: _Kind) -> _Kind:
    ours: Any = kind
    return typing.documented(replace(ours, dialect=Dialect.CNTK), ours.__doc__)


Tensor = _in_dialect(typing.Tensor)
SparseTensor = _in_dialect(typing.SparseTensor)
ParameterTensor = _in_dialect(typing.ParameterTensor)
Sequence = _in_dialect(typing.Sequence)
SequenceOver = _in_dialect(typing.SequenceOver)
