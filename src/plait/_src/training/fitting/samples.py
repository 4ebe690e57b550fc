"""The data given to `fit`: a column for each input, and an entry in each column for each sample or sequence."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src.base.arguments import entry_count
from plait._src.base.errors import ArgumentError, AxisError, DataError
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import INT64, Array
from plait._src.engine.runtime.batches import Dims
from plait._src.engine.runtime.foreign import foreign_array
from plait._src.engine.runtime.sparse_rows import is_sparse_matrix
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.describing import origin
from plait._src.model.graph.facts import nodes_behind
from plait._src.model.graph.function import Function
from plait._src.model.graph.node import sources
from plait._src.model.graph.positions import check_fit_of_data_set, check_positions
from plait._src.model.graph.search import depth_first_search
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.embedding import Embed


def as_column(data: Any, what: str) -> Any:
    """An array or a sparse matrix with a row for each sample, or a list with one of those for each sequence."""
    data = foreign_array(data)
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
        raise ArgumentError(f"{what} must be an array of numbers or a list of sequences, not {reprlib.repr(data)}")
    return array


def input_columns(x: Any, model: Function) -> list[Any]:
    """In the order of the model's arguments. Several come as a tuple, or a dict by variable or by name."""
    arguments = model.arguments
    if is_by_name := isinstance(x, Mapping):
        if missing := [a for a in arguments if a not in x and a.name not in x]:
            raise DataError(f"x has no data for {missing[0]!r}", notes=[f"it is {origin(missing[0])}"])
        x = tuple(x[a] if a in x else x[a.name] for a in arguments)
    elif len(arguments) == 1:
        x = (x,)
    if not isinstance(x, tuple | list) or len(x) != len(arguments):
        raise ArgumentError(f"the model has {len(arguments)} inputs, so x must be a dict or a tuple with data for each")
    columns = [as_column(data, "x") for data in x]
    if not is_by_name:
        check_positions(model, dict(zip(arguments, columns, strict=True)), check_fit_of_data_set)
    return columns


def applied(model: Function, columns: Sequence[Any]) -> Function:
    """The model, whose placeholders, if it has any, now are inputs that fit the data."""
    if not model.placeholders:
        return model
    data = {x: column for x, column in zip(model.arguments, columns, strict=True) if x.is_placeholder}
    inputs = {x: _input_for(x, column, _looks_like_sequences(column), model) for x, column in data.items()}
    # A trial on a copy leaves the sizes of the model's own parameters open.
    try:
        trial = model.clone("clone", inputs)
    except AxisError:
        inputs = {x: _input_for(x, column, _could_be_sequences(column), model) for x, column in data.items()}
        trial = model.clone("clone", inputs)
    for layer in depth_first_search(trial, lambda part: isinstance(part, Function) and part.op_name == "Embedding", -1):
        if any(x.is_parameter and x.shape[0] == 1 for x in layer.inputs):
            raise DataError(
                "an Embedding takes one-hot vectors, and here it would get single numbers",
                notes=[f"it is {origin(layer.output)}"],
                hint="For ids, write Embedding(shape, num_ids=...), or start the model with one_hot.",
            )
    return model.replace_placeholders(inputs)


def _looks_like_sequences(column: Any) -> bool:
    """A list of arrays does, unless they are vectors of one size."""
    return isinstance(column, list) and any(item.ndim != 1 or item.shape != column[0].shape for item in column)


def _could_be_sequences(column: Any) -> bool:
    return isinstance(column, list) or (column.ndim > 1 and not is_sparse_matrix(column))


def _is_embedded(placeholder: Variable, shape: Dims, model: Function) -> bool:
    """Whether an `Embedding` would take integers of this shape as ids, in the placeholder's place."""
    nodes = nodes_behind(model.outputs)
    return any(
        node.operation.takes_ids(shape, INT64, node.inputs[1].shape)
        for node in nodes
        if isinstance(node.operation, Embed) and node.inputs[1].shape[0] > 0
        if placeholder in postorder(node.inputs[:1], sources)
    )


def _input_for(placeholder: Variable, column: Any, as_sequences: bool, model: Function) -> Variable:
    first = column[0] if isinstance(column, list) else column
    shape = first.shape[(not isinstance(column, list)) + as_sequences :]
    axes = Axis.default_input_variable_dynamic_axes()[: 1 + as_sequences]
    dtype = next((p.dtype for p in model.parameters), np.float32)
    if first.dtype.kind in "iu" and _is_embedded(placeholder, shape, model):
        dtype = np.int64
    name = placeholder.name if len(model.arguments) > 1 else "x"
    return Variable(shape or 1, dtype, False, is_sparse_matrix(first), axes, name)


def _holds_sequences(array: Any, variable: Variable) -> bool:
    """Whether it has an axis of sequences and one of frames. Frames of one number need no axis of their own."""
    is_scalar = variable.shape == (1,) and array.ndim == 2 and array.shape[1] > 1
    return bool(is_scalar or array.ndim >= len(variable.shape) + 2)


@dataclass(frozen=True)
class Samples:
    """The entries at `rows` of each variable's column."""

    columns: dict[Variable, Any]
    rows: Array

    @staticmethod
    def of(columns: dict[Variable, Any], what: str) -> Samples:
        counts = [entry_count(column) for column in columns.values()]
        if len(set(counts)) > 1 or not counts[0]:
            raise DataError(f"the {what} needs equally many inputs and targets, and at least one; it has {counts}")
        for variable, column in columns.items():
            # Otherwise a minibatch of rows could pass for one sequence.
            if variable.has_sequence_axis() and not isinstance(column, list) and not _holds_sequences(column, variable):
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
                x: [data[n] for n in rows] if isinstance(data, list) or x.has_sequence_axis() else data[rows]
                for x, data in self.columns.items()
            }
