"""Types for the arguments of a `Function`, such as `Sequence[Tensor[13]]`.

A type is also a set of arguments for `input_variable`: `input_variable(**Sequence[Tensor[13]])`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from plait._src.base.errors import ArgumentError, entry_point
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.dialects import Dialect
from plait._src.model.graph.dimensions import UNKNOWN_SHAPE, as_dims
from plait._src.model.graph.records import VariableType

_Python = TypeVar("_Python", bound=Callable[..., Any])
_BATCH = Axis.default_batch_axis()


@dataclass(frozen=True)
class _TensorKind:
    is_sparse: bool
    axes: tuple[Axis, ...]
    dialect: Dialect = Dialect.PLAIT

    @entry_point
    def __getitem__(self, sizes: Any) -> VariableType:
        listed = sizes if isinstance(sizes, tuple) else (sizes,)
        has_dtype = bool(listed) and isinstance(listed[0], type | np.dtype)
        dtype, shape = (listed[0], listed[1:]) if has_dtype else (None, listed)
        return VariableType(
            shape if shape == UNKNOWN_SHAPE else as_dims(shape), dtype, None, self.is_sparse, [*self.axes]
        ).in_dialect(self.dialect)


@dataclass(frozen=True)
class _SequenceKind:
    axis: Axis
    dialect: Dialect = Dialect.PLAIT

    @entry_point
    def __getitem__(self, frame: Any) -> VariableType:
        if (frame_type := VariableType.of(frame)) is None:
            raise ArgumentError(f"a Sequence holds a type, not {frame!r}", hint="For example, Sequence[Tensor[13]].")
        if len(frame_type.get("dynamic_axes", ())) > 1:
            raise ArgumentError(f"a Sequence cannot hold {frame_type}: a value has at most one sequence axis")
        type = VariableType(**frame_type.updated_with(dynamic_axes=[_BATCH, self.axis]))
        return type.in_dialect(max(self.dialect, frame_type.dialect))


@dataclass(frozen=True)
class _SequenceOverKind:
    dialect: Dialect = Dialect.PLAIT

    @entry_point
    def __getitem__(self, axis: Axis) -> _SequenceKind:
        if not isinstance(axis, Axis) or not axis.is_sequence_axis:
            raise ArgumentError(f"SequenceOver needs a sequence axis, such as Axis('words'), not {axis!r}")
        return _SequenceKind(axis, self.dialect)


Tensor = _TensorKind(False, (_BATCH,))
"""`Tensor[13, 42]` is a value for each sample. An element type may come first: `Tensor[np.float64, 13]`."""
SparseTensor = _TensorKind(True, (_BATCH,))
"""Like `Tensor`, for sparse data."""
ParameterTensor = _TensorKind(False, ())
"""Like `Tensor`, without a batch axis."""
tensor = Tensor[UNKNOWN_SHAPE]
"""A `Tensor` of any shape."""
Sequence = _SequenceKind(Axis.default_dynamic_axis())
"""`Sequence[Tensor[13]]` is a sequence of such frames, on the default sequence axis."""
SequenceOver = _SequenceOverKind()
"""`SequenceOver[axis]` is like `Sequence`, on another axis."""


def Signature(*args: Any, **kwargs: Any) -> Callable[[_Python], _Python]:
    """A decorator that annotates a Python function's parameters with these types, by position or by name."""

    @entry_point
    def annotate(function: _Python) -> _Python:
        parameters = [p for p in inspect.signature(function).parameters.values() if p.default is p.empty]
        if any(p.annotation is not p.empty for p in parameters):
            raise ArgumentError(f"{function.__name__} has annotations already, so it cannot take a Signature")
        try:
            function.__annotations__ = dict(inspect.Signature(parameters).bind(*args, **kwargs).arguments)
        except TypeError as error:
            names = ", ".join(p.name for p in parameters)
            raise ArgumentError(f"the Signature does not fit {function.__name__}({names}): {error}") from None
        return function

    return annotate
