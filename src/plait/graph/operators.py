"""Python's operators, for variables and functions alike."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from plait.graph.upward import late
from plait.ir.errors import ArgumentError, entry_point

if TYPE_CHECKING:
    from plait.graph.function import Function


def _operation(name: str, *operands: Any) -> Function:
    result: Function = getattr(late("ops"), name)(*operands)
    return result


_NUMPY_OPERATORS = {
    "add": "plus",
    "subtract": "minus",
    "multiply": "element_times",
    "divide": "element_divide",
    "matmul": "times",
    "power": "pow",
}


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
        own = f"plait.{ufunc.__name__}" if hasattr(late("ops"), ufunc.__name__) else "Plait's own operations"
        raise ArgumentError(
            f"NumPy's {ufunc.__name__} cannot take a variable, which has no value while the network is being written",
            hint=f"Use {own}. For a parameter's numbers, use its `value`.",
        )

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
        return _operation("element_divide", self, other)

    @entry_point
    def __rtruediv__(self, other: Any) -> Function:
        return _operation("element_divide", other, self)

    @entry_point
    def __matmul__(self, other: Any) -> Function:
        return _operation("times", self, other)

    @entry_point
    def __rmatmul__(self, other: Any) -> Function:
        return _operation("times", other, self)

    @entry_point
    def __pow__(self, other: Any) -> Function:
        return _operation("pow", self, other)

    @entry_point
    def __rpow__(self, other: Any) -> Function:
        return _operation("pow", other, self)

    def __neg__(self) -> Function:
        return _operation("negate", self)

    def __abs__(self) -> Function:
        return _operation("abs", self)

    @entry_point
    def __getitem__(self, index: Any) -> Function:
        result: Function = late("ops.slicing").subscript(self, index)
        return result
