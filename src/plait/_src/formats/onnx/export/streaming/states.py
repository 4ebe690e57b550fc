"""The inputs and outputs that carry a stream from one call to the next, and the input that ends it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from onnx import helper

from plait._src.engine.ir.sizes import Extent, Shape, Symbol
from plait._src.engine.ir.types import BATCH, BOOL, INT64, DType
from plait._src.formats.onnx import END, STATE
from plait._src.formats.onnx.export.axes import Axes
from plait._src.formats.onnx.export.interface import Interface
from plait._src.formats.onnx.export.tensors import Tensor, element_type


@dataclass
class State:
    """A tensor (rows, batch, ...). `next` must be zero for a sequence that ends, so that another can begin."""

    name: str
    value: Tensor
    next: Tensor


class States:
    """`is_last` says, for each sequence, whether it ends with this chunk."""

    def __init__(self, axes: Axes, interface: Interface) -> None:
        self._axes, self._graph, self._interface = axes, axes.graph, interface
        self._states: list[State] = []
        # An input that is also an initializer has a default.
        end = self._graph.initializer(self._graph.names.claim(END), np.zeros(1, BOOL))
        self._add_input(end, [f"{end.name}_size0"])
        self.is_last = end.apply("Expand", self._graph.sizes([BATCH.rows]), shape=(BATCH.rows,))

    def add(self, what: str, dtype: DType, rows: int | None, shape: Shape = ()) -> State:
        """Without `rows`, their number may change from call to call."""
        graph, name = self._graph, self._graph.names.claim(f"{STATE}_{what}")
        # A caller starts with a size of 1 for each one that is not fixed, and that broadcasts.
        given = Tensor(graph, graph.main, name, _declared(dtype), (1,) * (2 + len(shape)))
        count: Extent
        if rows is None:
            symbol = Symbol(f"rows of {name}")
            self._axes.sizes[symbol], count = given.measure(0), symbol.size
        else:
            count = rows
        full = (count, BATCH.rows, *shape)
        labels = [f"{name}_size{axis}" if axis != 1 else "batch" for axis in range(len(full))]
        sizes = zip(map(graph.simplified, full), labels, strict=True)
        self._add_input(given, [n if isinstance(n, int) else label for n, label in sizes])
        value = given.expand(full).cast(dtype)
        self._states.append(State(name, value, value))
        return self._states[-1]

    def add_outputs(self) -> None:
        for state in self._states:
            name = self._graph.names.claim(f"next_{state.name}")
            self._interface.add_output(name, state.next.cast(_declared(state.next.dtype)), BATCH)

    def _add_input(self, x: Tensor, sizes: list[int | str]) -> None:
        self._interface.inputs.append(helper.make_tensor_value_info(x.name, element_type(x.dtype), sizes))


def _declared(dtype: DType) -> DType:
    """So that a caller has few types to make zeros of."""
    return dtype if dtype.kind == "f" else INT64


def insisting(x: Tensor, holds: Tensor, complaint: str) -> Tensor:
    """Integers `x`, in a call that fails unless all of `holds` do. ONNX Runtime's message names the failed node."""
    failures = (~holds).cast(INT64).reduce("add", range(len(holds.shape)))
    graph = x.graph
    (zero,) = graph.emit("Gather", [graph.constant([0]), failures], [(INT64, ())], graph.main)
    return x + graph.label(zero, complaint)
