"""What all the graphs of a file share: its weights, its batch axis, and the limit on repeating its nodes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import FunctionProto, GraphProto, NodeProto, TensorProto

from plait._src.base.errors import DataError
from plait._src.engine.ir.types import Array
from plait._src.formats.onnx.importing.messages import ArrayReader
from plait._src.formats.onnx.importing.steps import BatchAxis
from plait._src.formats.onnx.importing.tensors import Tensor, elements
from plait._src.model.graph.variable import Constant, Parameter

_MOST_REPEATED_NODES = 20_000
"""Those that a function or an unrolled loop adds each time it is used again."""
_LISTED_IN_A_NODE = 32


@dataclass
class Model:
    arrays: ArrayReader
    functions: Mapping[tuple[str, str, str], FunctionProto]
    batch: BatchAxis
    repeats_left: int = _MOST_REPEATED_NODES
    _seen: dict[int, object] = field(default_factory=dict)
    _stored: dict[int, Tensor] = field(default_factory=dict)

    def spend(self, nodes: int) -> None:
        self.repeats_left -= nodes
        if self.repeats_left < 0:
            raise DataError(f"its loops and functions repeat more than {_MOST_REPEATED_NODES} nodes, the limit")

    def count(self, part: NodeProto | GraphProto | FunctionProto, listed: int) -> None:
        """A part of the file is free the first time. `listed` is the number of names and settings in it."""
        if id(part) in self._seen:
            self.spend(1 + listed // _LISTED_IN_A_NODE)
        self._seen[id(part)] = part

    def stored(self, tensor: TensorProto) -> Tensor:
        """An initializer."""
        if id(tensor) not in self._stored:
            x = self.arrays.read(tensor)
            if x.is_real and 0 not in x.shape:
                array, name = elements(x), tensor.name
                if _is_learned(tensor, array):
                    x = replace(x, source=Parameter(init=array, dtype=x.dtype, name=name))
                else:
                    x = replace(x, source=Constant(array, dtype=x.dtype, name=name))
            self._stored[id(tensor)] = x
        return self._stored[id(tensor)]


def _is_learned(tensor: TensorProto, array: Array) -> bool:
    """Only Plait's files say. Its literals begin with `_k`, and CNTK names its constants by their kind."""
    if tensor.doc_string in ("parameter", "constant"):
        return bool(tensor.doc_string == "parameter")
    if array.size == 1:
        return any(word in tensor.name.lower() for word in ("weight", "bias", "parameter"))
    return not tensor.name.startswith(("_k", "Constant")) and bool(np.isfinite(array).all())
