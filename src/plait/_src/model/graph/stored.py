"""The variables that hold their values: parameters, constants, and the literals that numbers become."""

from __future__ import annotations

import inspect
import numbers
import reprlib
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from plait._src.base.errors import ArgumentError, ShapeError, entry_point
from plait._src.engine.backends.stores import Store
from plait._src.engine.ir.types import FLOAT32, FLOAT64, INT64, Array, DType
from plait._src.engine.runtime.batches import Dims, fits
from plait._src.engine.runtime.devices import DeviceDescriptor, check_device
from plait._src.engine.runtime.elements import check_convertible
from plait._src.engine.runtime.foreign import DLPACK_CPU, foreign_array
from plait._src.engine.runtime.packing import BatchLike
from plait._src.engine.runtime.program_cache import outdate_programs
from plait._src.model.graph.defaults import resolve_default
from plait._src.model.graph.dialects import Dialect, dialect_of_new_leaf, speaking
from plait._src.model.graph.dimensions import ShapeLike, as_dims, as_dtype_in, as_real_dtype
from plait._src.model.graph.identities import Identity
from plait._src.model.graph.initializers import Initializer, InitLike
from plait._src.model.graph.operators import Operators, inside_numpy
from plait._src.model.graph.records import VariableType
from plait._src.model.graph.variable import DEFAULT_DTYPE, Kind, Variable

_EXACT_IN_FLOAT32 = 2**24


class Stored(Variable):
    """A variable that holds its value."""

    def _hold(self, kind: Kind, name: str, shape: Any, initial: Any, dtype: Any) -> None:
        initial = initial.seeded() if isinstance(initial, Initializer) else _as_numbers(initial, kind)
        if isinstance(shape, memoryview):  # Scripts pass an array's `data` as its shape, which CNTK overlooks.
            shape = shape.shape
        dims = as_dims(getattr(initial, "shape", ()) if shape is None else shape)
        if isinstance(initial, np.ndarray) and initial.ndim:
            if not fits(initial.shape, dims) and (initial.size != np.prod(dims) or min(dims, default=0) < 0):
                raise ShapeError(
                    f"a {kind.value.lower()} of shape {dims} cannot start from a value of shape {initial.shape}"
                )
            dims = initial.shape if fits(initial.shape, dims) else dims
        self._dialect = dialect_of_new_leaf()
        dtype = as_real_dtype(dtype) if kind is Kind.PARAMETER else as_dtype_in(self._dialect, dtype)
        if isinstance(initial, np.ndarray):
            check_convertible(initial, dtype)
        self._describe(kind, name, dims, dtype, ())
        self._initial: Initializer | Array | None = initial
        self._storage: Store | None = None
        self._settle(dims)

    def _settle(self, shape: Dims) -> None:
        self._shape = shape
        if min(shape, default=0) >= 0 and self._initial is not None:
            first = self._initial.draw(shape) if isinstance(self._initial, Initializer) else self._initial
            self._storage = Store.filled(shape, self.dtype, first.reshape(shape) if np.ndim(first) else first)
            self._initial = None

    @property
    def _store(self) -> Store:
        if self._storage is None:
            raise ShapeError(
                f"{self!r} has no value yet, because no use has settled its shape",
                at=self._location,
                hint="Apply the layer to an input first, or give the whole shape.",
            )
        return self._storage

    @property
    @entry_point
    def value(self) -> Array:
        """A copy of the value. Assigning to this property changes the value, and writing into the copy does not.

        Example:
            >>> W = P.parameter(2, init=3)
            >>> W.value = W.value + [1, 2]
            >>> W.value.tolist()
            [4.0, 5.0]
        """
        return self._store.read().copy()

    @value.setter
    def value(self, new: Any) -> None:
        self.set_value(new)

    @entry_point
    def set_value(self, value: ArrayLike | BatchLike) -> None:
        """Overwrite the value with `value`, an array of the same shape, which is converted to the variable's type.

        Every function that uses the variable sees the change. The array settles any size that is still to be inferred.
        A sparse matrix or another library's tensor will also do.

        Example:
            >>> factor = P.parameter(2)
            >>> y = factor * P.input_variable(1)
            >>> factor.set_value([2, 3])
            >>> y.eval([[10]]).tolist()
            [[20.0, 30.0]]
        """
        array = _as_numbers(value, self._kind)
        if self._storage is None and fits(array.shape, self.shape):
            self._settle(array.shape)
        if array.shape != self.shape and not array.size == self._store.size == 1:
            hint = "Transpose it." if array.shape == self.shape[::-1] else ""
            raise ShapeError(f"cannot give {self!r} a value of shape {array.shape}", hint=hint)
        check_convertible(array, self._store.dtype)
        self._store.write(array.reshape(self.shape))

    def asarray(self) -> Array:
        """A copy of the value, as a NumPy array."""
        return self.value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if inside_numpy.get():  # Computing with today's numbers would cut the variable out of the network.
            (element := np.empty((), object))[()] = self
            return element
        return np.array(self._shared() if copy is False else self._store.read(), dtype, copy=copy is not False)

    def __dlpack__(self, **options: Any) -> Any:
        return self._shared().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU

    def _shared(self) -> Array:
        """The array, for someone who may write to it."""
        return self._store.share()


class Parameter(Stored):
    """A learned value, which has no batch or sequence axis.

    Args:
        shape: Its shape. A size of -1, `InferredDimension`, is settled by the first use. None takes the shape of
            `init`.
        init: The first values: a number, an array, or an initializer such as `glorot_uniform()`. None is 0.
        dtype: float32 or float64, which `default_options` can set. None is float64 for an array of that, and otherwise
            float32.
        device: Accepted if the device exists, and has no other effect: the value goes wherever it is used.
        name: A name, by which `model.<name>` finds it.

    Example:
        >>> W = P.Parameter((P.InferredDimension, 3), init=P.glorot_uniform())
        >>> y = P.input_variable(4) @ W
        >>> W.value.shape
        (4, 3)
    """

    @entry_point
    def __init__(
        self,
        shape: ShapeLike | None = None,
        init: InitLike | None = None,
        dtype: DTypeLike | None = DEFAULT_DTYPE,
        device: DeviceDescriptor | None = None,
        name: str = "",
    ) -> None:
        check_device(device)
        dtype = resolve_default(Parameter, "dtype", dtype)
        self._hold(Kind.PARAMETER, name, shape, 0 if init is None else init, dtype or _float_type_of(init))


class Constant(Stored):
    """A value that is not learned. Next to float64 operands, one of float32 is converted.

    Args:
        value: A number, an array, or an initializer, which is drawn once. None is 0.
        shape: The shape that a number fills. None takes the shape of `value`.
        dtype: The type of the elements, which `default_options` can set. None is float64 for an array of that, and
            otherwise float32.
        device: Accepted if the device exists, and has no other effect: the value goes wherever it is used.
        name: A name, by which `model.<name>` finds it.

    Example:
        >>> P.Constant(7, shape=3).value.tolist()
        [7.0, 7.0, 7.0]
        >>> P.Constant([1, 2], dtype=np.int64).value.tolist()
        [1, 2]
    """

    _is_literal = False
    """Whether it was given to an operation as a plain number or array."""
    _is_whole = False
    """Whether it is a literal of integers, which stay that beside other integers, whatever type it is stored in."""

    @entry_point
    def __init__(
        self,
        value: InitLike | None = None,
        shape: ShapeLike | None = None,
        dtype: DTypeLike | None = DEFAULT_DTYPE,
        device: DeviceDescriptor | None = None,
        name: str = "",
    ) -> None:
        check_device(device)
        dtype = resolve_default(Constant, "dtype", dtype)
        self._hold(Kind.CONSTANT, name, shape, 0 if value is None else value, dtype or _float_type_of(value))
        # A constant with one number everywhere is compiled into programs, until the first time that it is changed.
        is_uniform = isinstance(value, numbers.Real) or (self._storage is not None and self._storage.size == 1)
        self._number: float | None = None
        if isinstance(value, numbers.Real):
            self._number = float(value) if np.dtype(self.dtype).kind == "f" else self.dtype(value).item()
        elif is_uniform:
            self._number = self.value.item()
        self._is_folded = False
        # A table that was made in double precision on purpose is not rounded silently.
        self._may_narrow = is_uniform or self._dtype != FLOAT64

    def _make_changeable(self) -> None:
        if self._is_folded:
            outdate_programs()
        self._number, self._is_folded = None, False

    def _shared(self) -> Array:
        self._make_changeable()
        return super()._shared()

    @entry_point
    def set_value(self, value: ArrayLike | BatchLike) -> None:
        """Overwrite the value with `value`, an array of the same shape, which is converted to the variable's type.

        Every function that uses the variable sees the change. The array settles any size that is still to be inferred.
        A sparse matrix or another library's tensor will also do.

        Example:
            >>> factor = P.constant([1, 1])
            >>> y = factor * P.input_variable(1)
            >>> factor.set_value([2, 3])
            >>> y.eval([[10]]).tolist()
            [[20.0, 30.0]]
        """
        super().set_value(value)
        self._make_changeable()


def new_literal(value: Any, dtype: DType | None, shape: Any = None, *, may_meet_integers: bool = False) -> Constant:
    if isinstance(value, Initializer):
        return Constant(value, shape, dtype)
    array = _as_numbers(value, Kind.CONSTANT)
    is_whole = array.dtype.kind != "f"
    is_exact = is_whole and bool(np.all((array >= -_EXACT_IN_FLOAT32) & (array <= _EXACT_IN_FLOAT32)))
    constant = Constant(value, shape, INT64 if is_whole and may_meet_integers and not is_exact else dtype)
    constant._may_narrow = constant._is_literal = True
    constant._is_whole = is_exact or constant._dtype == INT64
    return constant


def literal_of_own_kind(value: Any, needs_digits: bool) -> Constant:
    dtype = _as_numbers(value, Kind.CONSTANT).dtype
    if dtype.kind == "f":
        dtype = FLOAT64 if needs_digits else FLOAT32
    with speaking(Dialect.PLAIT):
        constant = new_literal(value, dtype)
    constant._dialect = Dialect.UNSTATED
    return constant


def _as_numbers(value: Any, kind: Kind) -> Array:
    if isinstance(value, Identity):
        value.refuse_as_operand()
    if isinstance(value, VariableType):
        raise ArgumentError(f"{value} is a type, not a value", hint=f"Write input_variable(**{value}).")
    data = value.asarray() if hasattr(value, "asarray") else foreign_array(value)
    has_variables = _holds_variables(value)
    with suppress(ValueError):  # Rows of different lengths.
        array = np.asarray(data.toarray() if hasattr(data, "toarray") else data)
        if array.dtype.kind in "fiub" and not has_variables:
            return array
    hint = "Call it, as in init=glorot_uniform()." if inspect.isfunction(value) and kind is Kind.PARAMETER else ""
    if has_variables:
        hint = "To join variables, use splice(*parts). A list of floats given to grad is such a list: pass an array."
    raise ArgumentError(
        f"the value of a {kind.value.lower()} must be a number or a regular array of them, not {reprlib.repr(value)}",
        hint=hint,
    )


def _holds_variables(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == object and _holds_variables(list(value.flat))
    items = value if isinstance(value, list | tuple) else ()
    return any(isinstance(x, Operators) or _holds_variables(x) for x in items if type(x) not in (float, int))


def _float_type_of(value: Any) -> DType:
    """Only an array asks for double precision. A number does not, whatever its type."""
    return FLOAT64 if not np.isscalar(value) and getattr(foreign_array(value), "dtype", None) == np.float64 else FLOAT32
