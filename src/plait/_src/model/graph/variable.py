"""Variables: the inputs, parameters, constants, placeholders and outputs of a graph."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import DTypeLike

from plait._src.base.errors import ArgumentError, AxisError, entry_point
from plait._src.base.location import Location, user_location
from plait._src.engine.ir.types import FLOAT32, DType
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes, Axis
from plait._src.model.graph.defaults import default_override_or, resolve_default
from plait._src.model.graph.dialects import Dialect, dialect_of_new_leaf
from plait._src.model.graph.dimensions import INFERRED, UNKNOWN_SHAPE, ShapeLike, as_dims, as_dtype_in, as_real_dtype
from plait._src.model.graph.operators import Operators
from plait._src.model.graph.records import VariableType
from plait._src.model.graph.upward import late

if TYPE_CHECKING:
    from plait._src.model.graph.function import Function
    from plait._src.model.graph.node import Node
    from plait._src.model.graph.stored import Constant, Parameter

_uids = itertools.count()
_declarations = itertools.count()


def new_uid(prefix: str) -> str:
    return f"{prefix}{next(_uids)}"


def reserve_uids(number: int) -> None:
    """Keep later identifiers above those of a loaded model."""
    global _uids
    _uids = itertools.count(max(next(_uids), number + 1))


def checked_name(name: Any) -> str:
    if not isinstance(name, str):
        raise ArgumentError(f"a name must be a string, not {name!r}")
    return name


DEFAULT_DTYPE: Any = default_override_or(np.float32)
"""The default of a `dtype` argument that `default_options` may change."""


class Kind(enum.Enum):
    INPUT = "Input"
    OUTPUT = "Output"
    PARAMETER = "Parameter"
    CONSTANT = "Constant"
    PLACEHOLDER = "Placeholder"


def as_axes(axes: Axis | Sequence[Axis] | None) -> Axes | None:
    if axes is None:
        return None
    listed = tuple(axes) if isinstance(axes, Iterable) else (axes,)
    if not all(isinstance(axis, Axis) for axis in listed):
        raise ArgumentError(f"a dynamic axis must be an Axis, such as Axis('words'), not {axes!r}")
    if listed == Axis.unknown_dynamic_axes():
        return None
    sequences = [axis for axis in listed if not axis.is_batch_axis]
    if len(sequences) > 1 or not all(axis.is_sequence_axis for axis in sequences):
        raise AxisError(f"the dynamic axes must be the batch axis and at most one sequence axis, not {listed}")
    return (Axis.default_batch_axis(), *sequences) if listed else ()


class Variable(Operators):
    """A value in a graph: an input, an output, a placeholder, a parameter or a constant.

    Calling the class makes an input, which by default is a sequence; `input_variable` is the usual way. Python's
    arithmetic operators, `@` and indexing build new operations. `==` compares the objects, and `equal` their elements.

    Args:
        shape: The shape of one sample or frame. None is a scalar.
        dtype: The type of the elements: float32, float64, bool, int32 or int64. None is float32.
        needs_gradient: Whether gradients can be taken for this input.
        is_sparse: Whether its data is sparse, as one-hot words are.
        dynamic_axes: No axis, the batch axis, or that and a sequence axis.
        name: A name, which can stand for the input in a dict of data.

    Example:
        >>> x = P.Variable(3, name="x")
        >>> x
        Input('x', [#, *], [3])
        >>> (2 * x[:2]).eval({"x": [[[1, 2, 3]]]})[0].tolist()
        [[2.0, 4.0]]
    """

    _Type = VariableType
    _dialect = Dialect.UNSTATED
    _settled_at: Location | None = None
    """The line whose use of this variable completed its shape."""
    _declaration: int | None = None
    """For an input that the user declared, a number that grows in the order of declaration. Clones keep it."""

    @entry_point
    def __init__(
        self,
        shape: ShapeLike | None = None,
        dtype: DTypeLike | None = None,
        needs_gradient: bool = False,
        is_sparse: bool = False,
        dynamic_axes: Sequence[Axis] = (Axis.default_batch_axis(), Axis.default_dynamic_axis()),
        name: str = "",
    ) -> None:
        dims = as_dims(() if shape is None else shape)
        self._dialect = dialect_of_new_leaf()
        dtype = as_dtype_in(self._dialect, resolve_default(Variable, "dtype", dtype) or FLOAT32)
        if is_sparse:
            dtype = as_real_dtype(dtype)
        if needs_gradient and dtype.kind != "f":
            raise ArgumentError(f"an input of {dtype} has no gradient", hint="Declare it with dtype=np.float32.")
        self._describe(Kind.INPUT, name, dims, dtype, as_axes(dynamic_axes) or ())
        self._needs_gradient, self._is_sparse = bool(needs_gradient), bool(is_sparse)
        self._declaration = next(_declarations)

    def _describe(self, kind: Kind, name: str, shape: Dims | None, dtype: DType | None, axes: Axes | None) -> None:
        self._kind, self._name = kind, checked_name(name)
        self._uid, self._location = new_uid(kind.value), user_location()
        self._shape, self._dtype, self._axes = shape, dtype, axes  # None: not known yet.
        self._is_sparse, self._needs_gradient = False, kind is Kind.PARAMETER
        # While a placeholder upstream is still unknown, a shape or axes may be only a guess.
        self._shape_is_guess, self._axes_are_guess = shape is None, axes is None
        self._node: Node | None = None
        self._alias: Variable | None = None  # Across the boundary of a block, the variable that this one stands for.

    def _settle(self, shape: Dims) -> None:
        """Give the inferred dimensions of a leaf their sizes."""
        self._shape = shape

    @property
    def name(self) -> str:
        """The name that the user gave, or the empty string."""
        return self._name

    @property
    def uid(self) -> str:
        """An identifier that is unique within a model, and survives saving."""
        return self._uid

    @property
    def shape(self) -> Dims:
        """The shape of one sample or frame, without the batch and sequence axes.

        A size of -1 is not inferred yet, and one of -3 changes from call to call. While the whole shape depends on a
        placeholder, it is `(-2,)`.

        Example:
            >>> P.sequence.input_variable((4, 5)).shape
            (4, 5)
        """
        return UNKNOWN_SHAPE if self._shape is None else self._shape

    @property
    def dtype(self) -> Any:
        """The type of the elements, such as `np.float32`, or None while it depends on a placeholder."""
        return None if self._dtype is None else self._dtype.type

    @property
    def dynamic_axes(self) -> Axes:
        """The batch axis and the sequence axis, as far as the variable has them.

        Example:
            >>> [len(x.dynamic_axes) for x in (P.parameter(2), P.input_variable(2), P.sequence.input_variable(2))]
            [0, 1, 2]
        """
        return Axis.unknown_dynamic_axes() if self._axes is None else self._axes

    def has_batch_axis(self) -> bool:
        """Whether the variable has a value for each sample or sequence."""
        return bool(self._axes)

    def has_sequence_axis(self) -> bool:
        """Whether the variable has a value for each step of a sequence."""
        return len(self._axes or ()) > 1

    @property
    def is_sparse(self) -> bool:
        """Whether the variable's data is sparse."""
        return self._is_sparse

    @property
    def needs_gradient(self) -> bool:
        """Whether gradients can be taken with respect to this variable, or flow through it."""
        return self._needs_gradient

    @property
    def is_input(self) -> bool:
        """Whether data is fed to this variable."""
        return self._kind is Kind.INPUT

    @property
    def is_output(self) -> bool:
        """Whether a function computes this variable."""
        return self._kind is Kind.OUTPUT

    @property
    def is_parameter(self) -> bool:
        """Whether this variable is learned."""
        return self._kind is Kind.PARAMETER

    @property
    def is_constant(self) -> bool:
        """Whether this variable holds a value that is not learned."""
        return self._kind is Kind.CONSTANT

    @property
    def is_placeholder(self) -> bool:
        """Whether this variable waits to be replaced."""
        return self._kind is Kind.PLACEHOLDER

    @property
    def owner(self) -> Function | None:
        """The operation that computes this variable, if one does."""
        return self._node.function if self._node else None

    @property
    def _type(self) -> VariableType:
        return VariableType(self.shape, self.dtype, self.needs_gradient, self.is_sparse, self.dynamic_axes)

    @property
    def _certain_type(self) -> VariableType:
        shape = UNKNOWN_SHAPE if self._shape_is_guess else self.shape
        return VariableType(shape, self.dtype, self.needs_gradient, self.is_sparse, self.dynamic_axes)

    @property
    @entry_point
    def T(self) -> Function:
        """This value, with the axes of each sample in reverse order.

        Example:
            >>> P.input_variable((2, 3)).T.shape
            (3, 2)
        """
        result: Function = late("model.ops.shapes").reversed_axes(self)
        return result

    @entry_point
    def reshape(self, *shape: ShapeLike) -> Function:
        """Each sample in another `shape`, given as a tuple or size by size. One size may be -1, for what is left.

        Example:
            >>> P.input_variable(6).reshape(2, -1).shape
            (2, 3)
        """
        result: Function = late("model.ops").reshape(self, shape[0] if len(shape) == 1 else shape)
        return result

    @entry_point
    def as_parameter(self) -> Parameter:
        """This variable, which must be a parameter."""
        if not self.is_parameter:
            raise ArgumentError(f"{self!r} is not a parameter")
        return cast("Parameter", self)

    @entry_point
    def as_constant(self) -> Constant:
        """This variable, which must be a constant."""
        if not self.is_constant:
            raise ArgumentError(f"{self!r} is not a constant")
        return cast("Constant", self)

    def __repr__(self) -> str:
        marks = [
            "#" if axis.is_batch_axis else "*" if axis == Axis.default_dynamic_axis() else axis.name
            for axis in self._axes or ()
        ]
        axes = "???" if self._axes is None else ", ".join(marks)
        sizes = ("?" if size == INFERRED else "*" if size < 0 else str(size) for size in self._shape or ())
        shape = "???" if self._shape is None else " x ".join(sizes)
        return f"{self._kind.value}({self._name or self._uid!r}, [{axes}], [{shape}])"


def new_variable(
    kind: Kind,
    name: str = "",
    shape: Dims | None = None,
    dtype: DType | None = None,
    axes: Axes | None = None,
    *,
    needs_gradient: bool = False,
) -> Variable:
    """An input, an output or a placeholder, without the checks of a user's arguments. None is not known yet."""
    variable = Variable.__new__(Variable)
    variable._describe(kind, name, shape, dtype, axes)
    variable._needs_gradient = needs_gradient
    return variable


def source_of(variable: Variable) -> Variable:
    """What a variable stands for, across the boundaries of blocks."""
    while variable._alias is not None:
        variable = variable._alias
    return variable
