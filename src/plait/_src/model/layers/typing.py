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
_Thing = TypeVar("_Thing")
_BATCH = Axis.default_batch_axis()


@dataclass(frozen=True)
class _TensorKind:
    """Indexed by a shape, it gives the type of a value, as in `Tensor[13]`."""

    is_sparse: bool
    axes: tuple[Axis, ...]
    dialect: Dialect = Dialect.PLAIT

    def __repr__(self) -> str:
        if self.is_sparse:
            return "SparseTensor"
        return "Tensor" if self.axes else "ParameterTensor"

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
    """Indexed by a frame's type, it gives the type of a sequence, as in `Sequence[Tensor[13]]`."""

    axis: Axis
    dialect: Dialect = Dialect.PLAIT

    def __repr__(self) -> str:
        return "Sequence" if self.axis == Axis.default_dynamic_axis() else f"SequenceOver[{self.axis!r}]"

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
    """Indexed by a sequence axis, it gives a `Sequence` on that axis."""

    dialect: Dialect = Dialect.PLAIT

    def __repr__(self) -> str:
        return "SequenceOver"

    @entry_point
    def __getitem__(self, axis: Axis) -> _SequenceKind:
        if not isinstance(axis, Axis) or not axis.is_sequence_axis:
            raise ArgumentError(f"SequenceOver needs a sequence axis, such as Axis('words'), not {axis!r}")
        return _SequenceKind(axis, self.dialect)


def documented(thing: _Thing, text: str) -> _Thing:
    """`help` shows an object's own docstring. These objects refuse assignment."""
    vars(thing)["__doc__"] = text
    return thing


Tensor = documented(
    _TensorKind(False, (_BATCH,)),
    """`Tensor[13, 42]` is the type of a value that has this shape in each sample.

    An element type may come first: `Tensor[np.float64, 13]`. A type annotates a parameter of a `Function`, or gives
    the arguments of `input_variable`.

    Example:
        >>> from plait.layers import Tensor
        >>> @P.Function
        ... def double(x: Tensor[2]):
        ...     return 2 * x
        >>> double([[1, 2]]).tolist()
        [[2.0, 4.0]]
        >>> P.input_variable(**Tensor[np.float64, 3, 4]).shape
        (3, 4)
    """,
)
SparseTensor = documented(
    _TensorKind(True, (_BATCH,)),
    """`SparseTensor[5000]` is the type of sparse data that has this shape in each sample, such as one-hot words.

    Example:
        >>> P.input_variable(**P.layers.SparseTensor[5000]).is_sparse
        True
    """,
)
ParameterTensor = documented(
    _TensorKind(False, ()),
    """`ParameterTensor[3, 4]` is the type of a value that has this shape and no batch axis.

    Example:
        >>> P.input_variable(**P.layers.ParameterTensor[3, 4]).dynamic_axes
        ()
    """,
)
tensor = documented(
    Tensor[UNKNOWN_SHAPE],
    """The type of a `Tensor` of any shape. A parameter of a `Function` with this type stays a placeholder.

    Example:
        >>> from plait.layers import Sequence, tensor
        >>> @P.Function
        ... def total(x: Sequence[tensor]):
        ...     return P.sequence.reduce_sum(x)
        >>> total(P.sequence.input_variable(7)).shape
        (7,)
    """,
)
Sequence = documented(
    _SequenceKind(Axis.default_dynamic_axis()),
    """`Sequence[Tensor[13]]` is the type of a sequence of such frames, on the default sequence axis.

    All sequences of one sample that lie on this axis have the same length. For others, there is `SequenceOver`.

    Example:
        >>> from plait.layers import Sequence, Tensor
        >>> @P.Function
        ... def final(x: Sequence[Tensor[1]]):
        ...     return P.sequence.last(x)
        >>> final([[[1], [2], [3]], [[7]]]).tolist()
        [[3.0], [7.0]]
    """,
)
SequenceOver = documented(
    _SequenceOverKind(),
    """`SequenceOver[axis][Tensor[13]]` is the type of a sequence of such frames, on a sequence axis of one's own.

    Example:
        >>> Question = P.layers.SequenceOver[P.Axis("question")]
        >>> P.input_variable(**Question[P.layers.Tensor[13]]).dynamic_axes[1]
        Axis('question')
    """,
)


def Signature(*args: VariableType | type, **kwargs: VariableType | type) -> Callable[[_Python], _Python]:
    """A decorator that annotates a Python function's parameters with types, for `Function` to read.

    `args` gives the types by position, and `kwargs` by name. Every parameter without a default needs one, and none may
    have an annotation already.

    Example:
        >>> from plait.layers import Signature, Tensor
        >>> @P.Function
        ... @Signature(Tensor[2], y=Tensor[1])
        ... def scaled(x, y):
        ...     return x * y
        >>> print(scaled)
        ElementTimes(x: Tensor[2], y: Tensor[1]) -> Tensor[2]
    """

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
