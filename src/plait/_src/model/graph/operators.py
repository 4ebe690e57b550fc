"""Python's operators, for variables and functions alike."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn

from plait._src.base.errors import ArgumentError, entry_point
from plait._src.base.location import is_internal
from plait._src.model.graph.dialects import following_operands
from plait._src.model.graph.identities import Identity
from plait._src.model.graph.upward import late

if TYPE_CHECKING:
    from plait._src.model.graph.function import Function

written_for_arrays: ContextVar[bool] = ContextVar("written_for_arrays", default=False)
"""Whether a function given to `grad` or its like is running. It was written with NumPy's operators in mind."""
inside_numpy: ContextVar[bool] = ContextVar("inside_numpy", default=False)
"""Whether one of NumPy's functions, other than a plain conversion, was given a variable and is running."""


def _operation(name: str, *operands: Any) -> Function:
    result: Function = getattr(late("model.ops"), name)(*operands)
    return result


_NUMPY_OPERATORS = {
    "add": "plus",
    "subtract": "minus",
    "multiply": "element_times",
    "power": "pow",
}
_QUESTIONS_OF_SHAPE = ("shape", "ndim", "size")


def _matrix_product(left: Any, right: Any) -> Function:
    with following_operands():
        result: Function = late("model.ops.products").matrix_product(left, right)
    return result


def _quotient(left: Any, right: Any) -> Function:
    with following_operands():
        return _operation("element_divide", left, right)


def _from_library(name: str, left: Any, right: Any) -> Function:
    result: Function = late("model.ops.library").call(name, left, right)
    return result


def _refuse_numpy(name: str) -> NoReturn:
    public = {*late("model.ops").__all__, *late("model.ops.public").OPERATIONS}
    own = next((n for n in (f"reduce_{name}", name) if n in public), None)
    advice = f"plait.{own}" if own else "Plait's own operations"
    if written_for_arrays.get():
        otherwise = "A value is an array only if it has fixed sizes, and no batch or sequence axis."
    else:
        otherwise = "For a parameter's numbers, use its `value`."
    raise ArgumentError(
        f"NumPy's {name} cannot take a variable, which has no value while the network is being written",
        hint=f"Use {advice}. {otherwise}",
    )


def _asked_by_array_code() -> bool:
    """For an operator's own method. Elsewhere a variable is an object like any other: true, and equal to itself."""
    return written_for_arrays.get() and not is_internal(sys._getframe(2))


def _may_mean_elements(left: Any, right: object) -> bool:
    """For the methods of `==` and `!=`. CNTK's scripts get plain bools."""
    if is_internal(sys._getframe(2)) or not isinstance(right, int | float | Operators):
        return False
    return not any(x._dialect.is_cntk for x in getattr(left, "outputs", [left]))


def _are_function_and_output(left: Any, right: object) -> bool:
    """For the methods of `==` and `!=`. In CNTK's scripts they are equal, though they remain two keys of a dict."""
    if not isinstance(right, Operators) or is_internal(sys._getframe(2)):
        return False
    function, variable = (left, right) if hasattr(type(left), "outputs") else (right, left)
    outputs: tuple[Any, ...] = getattr(function, "outputs", ())
    return len(outputs) == 1 and outputs[0]._dialect.is_cntk and outputs[0] is variable


def _refuse_comparison(symbol: str, name: str) -> NoReturn:
    raise ArgumentError(
        f"{symbol} cannot compare a variable, which has no value while the network is being written",
        hint=f"Write {name}(a, b), and choose between values with element_select.",
    )


class Operators:
    @entry_point
    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Function:
        """NumPy calls this for `array * variable`, and for any of its functions that is given a variable."""
        if method == "__call__" and not options and ufunc.__name__ in _NUMPY_OPERATORS:
            return _operation(_NUMPY_OPERATORS[ufunc.__name__], *operands)
        if method == "__call__" and not options and ufunc.__name__ == "matmul":
            return _matrix_product(*operands)
        if method == "__call__" and not options and ufunc.__name__ == "divide":
            return _quotient(*operands)
        if method == "__call__" and not options and ufunc.__name__ in ("floor_divide", "remainder"):
            return _from_library(ufunc.__name__, *operands)
        _refuse_numpy(ufunc.__name__)

    @entry_point
    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy takes a variable for one element. Scripts rely on that, but array code would be misled."""
        if written_for_arrays.get() and function.__name__ not in _QUESTIONS_OF_SHAPE:
            _refuse_numpy(function.__name__)
        outer = inside_numpy.set(True)
        try:
            return function.__wrapped__(*args, **kwargs)
        finally:
            inside_numpy.reset(outer)

    def __bool__(self) -> bool:
        if _asked_by_array_code():
            raise ArgumentError(
                "Python cannot test a value that is being differentiated, because it has no numbers yet",
                hint="Choose between values with element_select(condition, a, b).",
            )
        return True

    @entry_point
    def __float__(self) -> NoReturn:
        raise ArgumentError(
            "a variable cannot become a Python number: it has no value while the network is being written",
            hint="Compute with Plait's operations, not with math or float. To get numbers, call eval.",
        )

    def __eq__(self, other: object) -> Any:
        if isinstance(other, int | float) and _asked_by_array_code():
            _refuse_comparison("==", "equal")
        if self is other or _are_function_and_output(self, other):
            return True
        return Identity(False) if _may_mean_elements(self, other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        if isinstance(other, int | float) and _asked_by_array_code():
            _refuse_comparison("!=", "not_equal")
        if self is other or _are_function_and_output(self, other):
            return False
        return Identity(True) if _may_mean_elements(self, other) else NotImplemented

    __hash__ = object.__hash__

    @entry_point
    def __iter__(self: Any) -> Iterator[Any]:
        """A function's several outputs, or the slices along the first axis."""
        if len(outputs := getattr(self, "outputs", ())) > 1:
            return iter(outputs)
        if not self.shape or self.shape[0] < 0:
            raise ArgumentError(
                "cannot loop over a variable whose first axis has no known size",
                hint="If it is a cell's state, take each state as an argument of its own, as in (h, c, x).",
            )
        return (self[n] for n in range(self.shape[0]))

    @entry_point
    def __lt__(self, other: Any) -> NoReturn:
        _refuse_comparison("<", "less")

    @entry_point
    def __le__(self, other: Any) -> NoReturn:
        _refuse_comparison("<=", "less_equal")

    @entry_point
    def __gt__(self, other: Any) -> NoReturn:
        _refuse_comparison(">", "greater")

    @entry_point
    def __ge__(self, other: Any) -> NoReturn:
        _refuse_comparison(">=", "greater_equal")

    @entry_point
    def __add__(self, other: Any) -> Function:
        return _operation("plus", self, other)

    @entry_point
    def __radd__(self, other: Any) -> Function:
        return _operation("plus", other, self)

    @entry_point
    def __sub__(self, other: Any) -> Function:
        return _operation("minus", self, other)

    @entry_point
    def __rsub__(self, other: Any) -> Function:
        return _operation("minus", other, self)

    @entry_point
    def __mul__(self, other: Any) -> Function:
        return _operation("element_times", self, other)

    @entry_point
    def __rmul__(self, other: Any) -> Function:
        return _operation("element_times", other, self)

    @entry_point
    def __truediv__(self, other: Any) -> Function:
        return _quotient(self, other)

    @entry_point
    def __rtruediv__(self, other: Any) -> Function:
        return _quotient(other, self)

    @entry_point
    def __floordiv__(self, other: Any) -> Function:
        return _from_library("floor_divide", self, other)

    @entry_point
    def __rfloordiv__(self, other: Any) -> Function:
        return _from_library("floor_divide", other, self)

    @entry_point
    def __mod__(self, other: Any) -> Function:
        return _from_library("remainder", self, other)

    @entry_point
    def __rmod__(self, other: Any) -> Function:
        return _from_library("remainder", other, self)

    @entry_point
    def __matmul__(self, other: Any) -> Function:
        return _matrix_product(self, other)

    @entry_point
    def __rmatmul__(self, other: Any) -> Function:
        return _matrix_product(other, self)

    @entry_point
    def __pow__(self, other: Any) -> Function:
        return _operation("pow", self, other)

    @entry_point
    def __rpow__(self, other: Any) -> Function:
        return _operation("pow", other, self)

    def __pos__(self) -> Function:
        return _operation("alias", self)

    def __neg__(self) -> Function:
        return _operation("negate", self)

    def __abs__(self) -> Function:
        return _operation("abs", self)

    @entry_point
    def __getitem__(self, index: Any) -> Function:
        result: Function = late("model.ops.slicing").subscript(self, index)
        return result
