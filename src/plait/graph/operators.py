"""Python's operators, for variables and functions alike."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from plait.graph.upward import late
from plait.ir.errors import entry_point

if TYPE_CHECKING:
    from plait.graph.function import Function


def _operation(name: str, *operands: Any) -> Function:
    result: Function = getattr(late("ops"), name)(*operands)
    return result


class Operators:
    # Makes NumPy leave `array * variable` to the variable.
    __array_ufunc__ = None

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

    def __neg__(self) -> Function:
        return _operation("negate", self)

    def __abs__(self) -> Function:
        return _operation("abs", self)

    @entry_point
    def __getitem__(self, index: Any) -> Function:
        result: Function = late("ops.shapes").subscript(self, index)
        return result
