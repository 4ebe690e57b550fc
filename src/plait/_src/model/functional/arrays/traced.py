"""`Traced`: a value of the graph that behaves as NumPy's arrays do."""

from __future__ import annotations

import functools
import math
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from plait._src.base.errors import ArgumentError, PlaitError, UnsupportedError
from plait._src.base.location import user_location
from plait._src.engine.ir.types import Array, DType
from plait._src.model import ops
from plait._src.model.functional.tracing.looking import has_derivative, look_at
from plait._src.model.functional.tracing.trace import running
from plait._src.model.graph.facts import known_dtype, known_shape
from plait._src.model.graph.function import Function
from plait._src.model.graph.upward import late
from plait._src.model.graph.variable import Variable

_MOST_OBJECTS = 1000
"""In an array of objects, each element is an operation of its own."""
_FUNCTIONS_AS_METHODS = frozenset(
    "all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max mean min nonzero prod ravel "  # noqa: SIM905
    "repeat round searchsorted squeeze std sum swapaxes take trace var".split()
)


def refuse(what: str, hint: str = "") -> NoReturn:
    raise UnsupportedError(
        f"{what} is not supported on an array that is being differentiated", at=user_location(), hint=hint
    )


class _NoAttribute(UnsupportedError, AttributeError):
    pass


@functools.cache
def _table() -> Any:
    """Its functions make traced arrays, so it cannot be imported before this module is."""
    return late("model.functional.arrays.dispatch")


def _is_asked_by(module: str) -> bool:
    """For a special method: whether its caller is in this module."""
    return str(sys._getframe(2).f_globals.get("__name__")).startswith(module)


class _Memory:
    """What an array shares with its views."""

    def __init__(self) -> None:
        self.writes = 0
        self.lent: weakref.WeakValueDictionary[int, Array] | None = None
        """Arrays of objects that NumPy would have made as views."""


class _View(NamedTuple):
    source: Traced
    derive: Callable[[Any], Any]
    """Makes the view again, from a traced array or from one of NumPy's."""
    is_certain: bool
    """If not, NumPy makes a view or a copy depending on the layout of the source's memory, which is not known here."""
    source_variable: Variable


def _operator(ufunc: np.ufunc, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Traced, *other: Any) -> Any:
        return _table().operate(ufunc, (*other, self) if is_reflected else (self, *other))

    return method


def _operators(ufunc: np.ufunc) -> tuple[Callable[..., Any], ...]:
    """The plain, the reflected and the in-place method."""

    def in_place(self: Traced, other: Any) -> Any:
        result = _table().operate(ufunc, (self, other))
        # A scalar cannot change. Where NumPy would refuse a result, it becomes a new array, as on graphs.
        is_scalar = not self.shape and self._view is None
        if is_scalar or not isinstance(result, Traced) or result.shape != self.shape:
            return result
        return _table().written_to(self, result)

    return _operator(ufunc), _operator(ufunc, is_reflected=True), in_place


class Traced:
    """An array whose operations are recorded. A weak one stands for a Python float, which adapts its precision."""

    __slots__ = ("_dtype", "_memory", "_shape", "_variable", "_view", "_writes_seen", "is_weak")

    def __init__(self, variable: Variable, is_weak: bool = False) -> None:
        self._variable: Variable | None = variable
        shape, dtype = known_shape(variable), known_dtype(variable)
        assert shape is not None and dtype is not None
        self._shape, self._dtype, self.is_weak = shape, dtype, is_weak
        self._memory: _Memory | None = None
        self._view: _View | None = None
        self._writes_seen = 0
        if (trace := running.get()) is not None:
            trace.made.append(variable)

    # Views and writing

    @property
    def variable(self) -> Variable:
        """The present contents."""
        if self._view is not None and self._memory is not None and self._writes_seen != self._memory.writes:
            self._follow(self._view)
            self._writes_seen = self._memory.writes
        if self._variable is None:
            raise UnsupportedError(
                "this array and a reshaped form of it may or may not share memory, and the other has been written to",
                at=user_location(),
                hint="Reshape a copy, as in x.copy().reshape(-1).",
            )
        return self._variable

    def _follow(self, view: _View) -> None:
        if (now := view.source.variable) is not view.source_variable:
            self._variable = view.derive(Traced(now)).variable if view.is_certain else None
            self._view = view._replace(source_variable=now)

    def _shared_memory(self) -> _Memory:
        if self._memory is None:
            self._memory = _Memory()
        return self._memory

    def as_view_of(self, source: Traced, derive: Callable[[Any], Any], is_certain: bool = True) -> Traced:
        """A new array with these contents, which changes along with `source`."""
        view = Traced(self.variable)
        view._memory, view._view = source._shared_memory(), _View(source, derive, is_certain, source.variable)
        view._writes_seen = view._memory.writes
        return view

    def overwrite(self, variable: Variable | None) -> None:
        """Change the contents, to some of the same shape and type. None makes them unreadable."""
        if self._memory is not None and self._memory.lent:
            refuse("writing to what np.asarray has been given", hint="Leave out np.asarray.")
        if (view := self._view) is not None:
            if variable is None or not view.is_certain:
                view.source.overwrite(None)
                self._view = None
            else:
                positions = view.derive(np.arange(view.source.size).reshape(view.source.shape))
                view.source.overwrite(_table().with_elements(view.source, positions, Traced(variable)).variable)
                self._view = view._replace(source_variable=view.source.variable)
        self._variable = variable
        if self._memory is not None:
            self._memory.writes += 1

    # Attributes

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> DType:
        # np.mean of a list of scalars converts its result to their `dtype` if they have one, which would lose it.
        if not self._shape and _is_asked_by("numpy._core._methods"):
            raise AttributeError("dtype")
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    T = property(np.transpose)
    mT = property(np.matrix_transpose)
    real = property(np.real)
    imag = property(np.imag)

    @property
    def flat(self) -> Traced:
        flattened: Traced = self.flatten()
        return flattened.as_view_of(self, np.ravel)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "dtype":
            raise AttributeError(name)
        # On an array of objects, a ufunc calls the method of its name.
        if name in _FUNCTIONS_AS_METHODS or isinstance(vars(np).get(name), np.ufunc):
            return functools.partial(getattr(np, name), self)
        if hasattr(Function, name) or hasattr(Variable, name):
            return getattr(ops.combine([self.variable]), name)
        if hasattr(np.ndarray, name):
            raise _NoAttribute(
                f"ndarray.{name} is not supported on an array that is being differentiated", at=user_location()
            )
        raise AttributeError(f"an array has no attribute {name!r}")

    # Methods that differ from the functions of their names

    def astype(self, dtype: Any, *, copy: bool = True, **others: Any) -> Any:
        return np.astype(self, dtype, copy=copy) if not others else refuse(f"the keyword {min(others)} of astype")  # type: ignore[call-overload]

    def copy(self, order: str = "C") -> Traced:
        return Traced(self.variable, self.is_weak)

    def __deepcopy__(self, memo: Any = None) -> Traced:
        return self.copy()

    __copy__ = __deepcopy__

    def reshape(self: Any, *shape: Any, **options: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self: Any, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self: Any, order: Any = "C") -> Any:
        return np.ravel(self, order).copy()

    def clip(self: Any, min: Any = None, max: Any = None, **options: Any) -> Any:
        return np.clip(self, min, max, **options)

    def compress(self: Any, condition: Any, axis: int | None = None) -> Any:
        return np.compress(condition, self, axis)

    def sort(self: Any, *args: Any, **options: Any) -> None:
        self[...] = np.sort(self, *args, **options)

    def fill(self, value: Any) -> None:
        self[...] = value

    def put(self: Any, indices: Any, values: Any) -> None:
        np.put(self, indices, values)

    # Python's and NumPy's protocols

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _table().call_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _table().call_function(function, args, kwargs)

    def __getitem__(self, key: Any) -> Any:
        return _table().getitem(self, key)

    def __setitem__(self, key: Any, values: Any) -> None:
        _table().setitem(self, key, values)

    def __len__(self) -> int:
        if not self._shape:
            raise ArgumentError("a scalar has no length", at=user_location())
        return self._shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[n] for n in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __round__(self: Any, digits: int | None = None) -> Any:
        return int(np.rint(self)) if digits is None else np.round(self, digits)

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __divmod__, __rdivmod__ = _operators(np.divmod)[:2]
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)
    __neg__, __pos__ = _operator(np.negative), _operator(np.positive)
    __abs__, __invert__ = _operator(np.absolute), _operator(np.invert)
    __hash__ = None  # type: ignore[assignment]

    # Leaving the trace

    def numbers(self, purpose: str) -> Array:
        """The contents, unless that would lose a derivative."""
        if has_derivative(self.variable):
            raise ArgumentError(
                f"{purpose} would lose the derivative of a value by making it a plain NumPy or Python number",
                at=user_location(),
                hint="Use np.exp and its like for math's functions, and no dtype in np.array. "
                "Make an array to fill with np.zeros_like(x) or np.zeros(shape, like=x). "
                "If no derivative is wanted, use plait.stop_gradient.",
            )
        return look_at(self.variable, purpose)

    def __bool__(self) -> bool:
        return bool(look_at(self.variable, "a test by Python"))

    def __int__(self) -> int:
        return int(look_at(self.variable, "int").item())

    def __index__(self) -> int:
        if self._shape or self._dtype.kind != "i":
            raise TypeError("only an integer scalar can be an index")
        return int(self)

    def __floor__(self: Any) -> int:
        return int(np.floor(self))

    def __ceil__(self: Any) -> int:
        return int(np.ceil(self))

    def __float__(self) -> float:
        return float(self.numbers("float").item())

    def item(self, *index: Any) -> Any:
        return self.numbers("item").item(*index)

    def tolist(self) -> Any:
        return [part.tolist() for part in self] if self._shape else self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """No protocol covers `np.array`, so it gets traced scalars in an array of objects, which keeps derivatives."""
        if (trace := running.get()) is not None:
            trace.has_made_objects = True
        wants_objects = dtype is None or np.dtype(dtype).kind == "O"
        is_scalar = not self._shape and self._dtype.kind == "f"
        # SciPy's sparse matrices leave a product to the other operand if that converts to a single object.
        if (wants_objects and is_scalar) or _is_asked_by("scipy.sparse"):
            (element := np.empty((), object))[()] = self
            return element
        if not wants_objects or not has_derivative(self.variable):
            numbers = np.asarray(self.numbers("a conversion to an array"), dtype)
            numbers.flags.writeable = bool(copy)  # NumPy would have given a view.
            return numbers
        if self.size > _MOST_OBJECTS:
            refuse(f"np.array or np.asarray of over {_MOST_OBJECTS} elements", hint="Leave it out, or use np.stack.")
        elements: Array = np.fromiter(self.flatten(), object, self.size).reshape(self._shape)
        if not copy:
            memory = self._shared_memory()
            memory.lent = memory.lent or weakref.WeakValueDictionary()
            memory.lent[id(elements)], elements.flags.writeable = elements, False
        return elements

    def __repr__(self) -> str:
        return f"Traced({self._dtype}, shape={self._shape})"

    def __format__(self, specification: str) -> str:
        try:
            return format(look_at(self.variable, "printing")[()], specification)
        except PlaitError:
            return repr(self)

    def __str__(self) -> str:
        return format(self)
