"""Data-parallel SGD: the workers sum their gradients, and then all make the same update."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np

from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.workers import Workers
from plait._src.model.graph.facts import store_of
from plait._src.model.graph.stored import Parameter
from plait._src.training.parallel.buffers import Buffers, restored_arrays, saved_arrays
from plait._src.training.parallel.quantizing import RUN, QuantizedSum

_ERRORS_KEY = "plait_rounding_errors"
_SMALLEST_TABLE = 2**16
"""Below this many numbers, asking which rows of a table have a gradient costs more than sending them all."""


class GradientSum:
    """A training step writes into `arrays`, `add_up` sums them where they are, and the update reads them."""

    def __init__(self, parameters: Sequence[Parameter], bits: int | None, workers: Workers) -> None:
        self._parameters, self._bits, self._workers = parameters, bits, workers
        self.arrays: dict[Parameter, Array] = {}
        self._quantized: list[QuantizedSum] = []
        self._owed: dict[Parameter, Array] = {}
        """The rounding errors of all workers, between a checkpoint and the next minibatch."""

    def allocate(self, tables: Container[Parameter]) -> None:
        """`tables` are the parameters of which a minibatch reads only some rows."""
        if self.arrays:
            return
        self._tables = Buffers([x for x in self._parameters if x in tables and store_of(x).size >= _SMALLEST_TABLE])
        dense = [x for x in self._parameters if x not in self._tables.views]
        self._rounded = Buffers([x for x in dense if self._bits and store_of(x).size >= RUN], RUN, self._workers.size)
        self._exact = Buffers([x for x in dense if x not in self._rounded.views])
        self._quantized = [QuantizedSum(flat, self._bits or 0, self._workers) for flat in self._rounded.flat]
        self.arrays = self._exact.views | self._rounded.views | self._tables.views

    def add_up(self) -> None:
        while self._owed:
            parameter, owed = self._owed.popitem()
            self.arrays[parameter] += owed / self._workers.size
        self._workers.add_up(self._exact.flat)
        self._rounded.clear_gaps()
        for quantized in self._quantized:
            quantized.add_up()
        for table in self._tables.views.values():
            self._add_up_rows(table.reshape(len(table), -1))

    def _add_up_rows(self, table: Array) -> None:
        """Send only the rows in which some worker has a gradient."""
        is_used = np.bitwise_or.reduce(self._workers.stack(np.packbits(table.any(axis=1))))
        rows = np.flatnonzero(np.unpackbits(is_used))
        if 2 * len(rows) > len(table):
            self._workers.add_up([table])
        else:
            self._workers.add_up([used := table[rows]])
            table[rows] = used

    def settle(self) -> None:
        """Pool the rounding errors, so that one worker's state is everyone's, however many there will be."""
        if self._quantized and not self._owed:
            for quantized in self._quantized:
                quantized.add_up_errors()
            self._owed = {parameter: view.copy() for parameter, view in self._rounded.views.items()}

    def saved_state(self) -> dict[str, Any]:
        return {_ERRORS_KEY: saved_arrays(self._owed, self._parameters)} if self._owed else {}

    def prepare_restore(self, saved: Mapping[str, Any]) -> Callable[[], None]:
        owed = restored_arrays(saved.get(_ERRORS_KEY, ()), self._parameters)

        def restore() -> None:
            self._owed = owed if self._workers.size > 1 else {}
            for quantized in self._quantized:
                quantized.forget_errors()

        return restore
