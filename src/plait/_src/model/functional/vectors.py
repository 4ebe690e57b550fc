"""Many arrays as one flat vector: a model's parameters, or the leaves of a tree."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plait._src.base.errors import ArgumentError, ShapeError, entry_point
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.foreign import dense_array
from plait._src.engine.runtime.packing import BatchLike
from plait._src.engine.runtime.values import batch_for
from plait._src.model import ops
from plait._src.model.functional.arrays.operands import is_graph_value
from plait._src.model.functional.staging import is_symbolic
from plait._src.model.functional.trees import flatten
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.function import Function, TensorLike
from plait._src.model.graph.positions import check_positions
from plait._src.model.graph.stored import Parameter, Stored
from plait._src.model.graph.variable import Variable


def _pieces(vector: Any, shapes: Sequence[tuple[int, ...]]) -> Iterator[Any]:
    if np.shape(vector) != (total := sum(map(math.prod, shapes)),):
        raise ShapeError(f"the parameters have {total} elements in all, and the vector has shape {np.shape(vector)}")
    end = 0
    for shape in shapes:
        begin, end = end, end + math.prod(shape)
        yield ops.reshape(vector[begin:end], shape) if is_graph_value(vector) else np.reshape(vector[begin:end], shape)


def _parameters(model: Any) -> Sequence[Parameter]:
    if isinstance(model, Function):
        return model.parameters
    parameters: list[Any] = [model] if isinstance(model, Variable) or not np.iterable(model) else list(model)
    if wrong := [x for x in parameters if not isinstance(x, Stored)]:
        raise ArgumentError(f"a model or a list of parameters is needed, not {wrong[0]!r}")
    return parameters


@entry_point
def parameters_to_vector(model: Function | Sequence[Parameter]) -> Array:
    """The values of a model's parameters, end to end in the order of `model.parameters`.

    `model` may also be a list of parameters. The vector is a copy.

    Example:
        >>> model = P.layers.Dense(2, init=[[1, 2]], init_bias=9)(P.input_variable(1))
        >>> P.parameters_to_vector(model).tolist()
        [1.0, 2.0, 9.0, 9.0]
    """
    return np.concatenate([np.zeros(0, np.float32), *(p.value.ravel() for p in _parameters(model))])


@entry_point
def vector_to_parameters(vector: ArrayLike, model: Function | Sequence[Parameter]) -> None:
    """Overwrite the parameters of `model`, or a list of them, from a `vector` laid out as by `parameters_to_vector`.

    Example:
        >>> model = P.layers.Dense(2)(P.input_variable(1))
        >>> P.vector_to_parameters(np.array([1, 2, 3, 4]), model)
        >>> model.W.value.tolist(), model.b.value.tolist()
        ([[1.0, 2.0]], [3.0, 4.0])
    """
    parameters = _parameters(model)
    for parameter, value in zip(parameters, list(_pieces(vector, [p.shape for p in parameters])), strict=True):
        parameter.value = value


@entry_point
def apply_with_vector(model: Function, vector: TensorLike, *arguments: Variable | Function | BatchLike) -> Function:
    """Apply a model with its parameters read from a vector, so that `grad`, `minimize` and `hmc` can vary them.

    The model's own parameters stay as they are.

    Args:
        model: A network whose inputs are declared.
        vector: The parameters' values, laid out as by `parameters_to_vector`.
        *arguments: For each of `model.arguments`, a graph value, or a batch of data as for `eval`.

    Example:
        >>> model = P.layers.Dense(1)(P.input_variable(1))
        >>> def total(vector):
        ...     return P.reduce_sum(P.apply_with_vector(model, vector, [[2], [3]]), axis=P.Axis.all_axes())
        >>> P.grad(total)(np.zeros(2)).tolist()  # For W and for b.
        [5.0, 2.0]
    """
    parameters, inputs = model.parameters, model.arguments
    if len(arguments) != len(inputs):
        raise ArgumentError(f"the model takes {len(inputs)} arguments, and got {len(arguments)}")
    check_positions(model, dict(zip(inputs, arguments, strict=True)))
    pieces = _pieces(_as_operand(vector), [p.shape for p in parameters])
    substitutions: dict[Variable, Any] = {p: ops.cast(x, p.dtype) for p, x in zip(parameters, pieces, strict=True)}
    sequences: dict[Axis, Function] = {}
    for variable, given in zip(inputs, arguments, strict=True):
        substitutions[variable] = given if is_symbolic(given) else _as_constant_batch(variable, given, sequences)
    return model.clone("share", substitutions)


def _as_operand(vector: Any) -> Any:
    return vector if is_symbolic(vector) else ops.constant(vector)


def _as_constant_batch(variable: Variable, data: Any, sequences: dict[Axis, Function]) -> Any:
    """`sequences` holds the first value on each sequence axis, which the others on that axis then follow."""
    batch = batch_for(variable, data)
    rows = batch.rows.toarray().reshape(-1, *batch.shape) if batch.is_sparse else batch.rows
    if batch.layout is None:
        return ops.to_batch(ops.constant(rows)) if batch.dynamic_axes else ops.constant(rows[0])
    padded = np.zeros((batch.count, batch.layout.longest, *batch.shape), rows.dtype)
    padded[batch.layout.owner, batch.layout.time] = rows
    values, lengths = (ops.to_batch(ops.constant(x, dtype=rows.dtype)) for x in (padded, batch.layout.lengths))
    own = ops.to_sequence(values, lengths)
    return ops.reconcile_dynamic_axes(own, sequences.setdefault(variable.dynamic_axes[1], own))


class Raveler:
    """Converts trees like `example` to float64 vectors, and back to the example's own precision."""

    def __init__(self, example: Any) -> None:
        leaves, self._structure = flatten(example)
        self._shapes = [np.shape(leaf) for leaf in leaves]
        self._dtypes = [dtype if (dtype := np.asarray(leaf).dtype).kind == "f" else np.float64 for leaf in leaves]

    @property
    def epsilon(self) -> float:
        return max(float(np.finfo(dtype).eps) for dtype in self._dtypes)

    @staticmethod
    def ravel(tree: Any) -> Array:
        return np.concatenate([np.ravel(leaf) for leaf in flatten(tree)[0]], dtype=np.float64)

    def unravel(self, vector: Array) -> Any:
        pieces = zip(_pieces(vector, self._shapes), self._dtypes, strict=True)
        return self._structure.fill(piece.astype(dtype)[()] for piece, dtype in pieces)


def as_arguments(args: Any) -> tuple[Any, ...]:
    """As in SciPy, anything but a tuple is the one extra argument."""
    return args if isinstance(args, tuple) else (args,)


def as_point(x0: Any) -> Any:
    """A starting point. Plain lists of numbers are one array, as in SciPy, and integers become floats."""
    leaves, structure = flatten(x0)
    leaves = [x if is_symbolic(x) or np.isscalar(x) else dense_array(x) for x in leaves]
    if not sum(math.prod(np.shape(x)) for x in leaves):
        raise ArgumentError("the starting point holds no numbers")
    if type(x0) in (list, tuple) and all(map(np.isscalar, leaves)):
        with contextlib.suppress(TypeError, ValueError):  # Dicts and lists of unequal lengths stay a tree.
            return np.array(x0, np.float64)
    return structure.fill(
        x if is_symbolic(x) or np.asarray(x).dtype.kind == "f" else np.asarray(x, np.float64) for x in leaves
    )
