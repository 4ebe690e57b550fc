"""The data given to `fit`: a column for each input, and an entry in each column for each sample or sequence."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.graph.axis import Axis
from plait.graph.describing import origin
from plait.graph.function import Function
from plait.graph.variable import Variable
from plait.ir.errors import ArgumentError, DataError
from plait.ir.types import Array
from plait.runtime.sparse_rows import is_sparse_matrix


def as_column(data: Any, what: str) -> Any:
    """An array or a sparse matrix with a row for each sample, or a list with one of those for each sequence."""
    if is_sparse_matrix(data):
        return data.tocsr()
    if isinstance(data, list | tuple) and any(hasattr(item, "shape") and item.shape for item in data):
        return [item.tocsr() if is_sparse_matrix(item) else np.asarray(item) for item in data]
    try:
        array = np.asarray(data)
    except ValueError:  # Nested lists of unequal lengths.
        return [np.asarray(item) for item in data]
    if array.ndim and array.dtype == object:
        return [np.asarray(item) for item in array]
    if not array.ndim or array.dtype.kind not in "fiub":
        raise ArgumentError(f"{what} must be an array of numbers or a list of sequences, not {type(data).__name__}")
    return array


def input_columns(x: Any, model: Function) -> list[Any]:
    """In the order of the model's arguments. Several come as a tuple, or a dict by variable or by name."""
    arguments = model.arguments
    if isinstance(x, Mapping):
        if missing := [a for a in arguments if a not in x and a.name not in x]:
            raise DataError(f"x has no data for {missing[0]!r}", notes=[f"it is {origin(missing[0])}"])
        x = tuple(x[a] if a in x else x[a.name] for a in arguments)
    elif len(arguments) == 1:
        x = (x,)
    if not isinstance(x, tuple | list) or len(x) != len(arguments):
        raise ArgumentError(f"the model has {len(arguments)} inputs, so x must be a dict or a tuple with data for each")
    return [as_column(data, "x") for data in x]


def applied(model: Function, columns: Sequence[Any]) -> Function:
    """The model on inputs that fit the data, if it has none yet. A list of arrays is taken to hold sequences."""
    if not model.placeholders:
        return model
    dtype, inputs = next((p.dtype for p in model.parameters), np.float32), {}
    for argument, column in zip(model.arguments, columns, strict=True):
        if argument.is_placeholder:
            rows = column[0] if isinstance(column, list) else column
            axes = Axis.default_input_variable_dynamic_axes()[: 1 + isinstance(column, list)]
            inputs[argument] = Variable(rows.shape[1:] or 1, dtype, False, is_sparse_matrix(rows), axes, argument.name)
    return model.clone("share", inputs)


def _length(column: Any) -> int:
    return len(column) if isinstance(column, list) else int(column.shape[0])


@dataclass(frozen=True)
class Samples:
    """The entries at `rows` of each variable's column."""

    columns: dict[Variable, Any]
    rows: Array

    @staticmethod
    def of(columns: dict[Variable, Any], what: str) -> Samples:
        counts = [_length(column) for column in columns.values()]
        if len(set(counts)) > 1 or not counts[0]:
            raise DataError(f"the {what} needs equally many inputs and targets, and at least one; it has {counts}")
        for variable, column in columns.items():
            # Otherwise a minibatch of rows could pass for one sequence.
            if variable.has_sequence_axis() and not isinstance(column, list) and column.ndim < len(variable.shape) + 2:
                raise DataError(
                    f"{variable!r} takes sequences, and its {what} has shape {column.shape}",
                    hint="Pass a list with an array of frames for each sequence.",
                )
        return Samples(columns, np.arange(counts[0]))

    def split(self, fraction: float, rng: np.random.Generator) -> tuple[Samples, Samples]:
        """The rest, and a random fraction."""
        if not 0 < (count := round(fraction * len(self.rows))) < len(self.rows):
            raise ArgumentError(f"validation={fraction} of {len(self.rows)} samples leaves one of the two parts empty")
        held, kept = np.split(rng.permutation(self.rows), [count])
        return Samples(self.columns, np.sort(kept)), Samples(self.columns, np.sort(held))

    def batch_count(self, size: int | None) -> int:
        return -(-len(self.rows) // (size or len(self.rows)))

    def batches(self, size: int | None, rng: np.random.Generator | None = None) -> Iterator[dict[Variable, Any]]:
        order, size = self.rows if rng is None else rng.permutation(self.rows), size or len(self.rows)
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            yield {
                x: [data[n] for n in rows] if isinstance(data, list) else data[rows] for x, data in self.columns.items()
            }
