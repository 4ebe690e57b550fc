"""The IR's element types, numbers and functions, as CUDA C++ spells them. `arithmetic.cuh` has the helpers."""

from __future__ import annotations

import math

import numpy as np

from plait._src.engine.ir.primitives.functions import MIX_ROUNDS, MIX_STRIDE
from plait._src.engine.ir.types import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType

# Not C++'s bool, because a kernel may read and discard a byte that was never written.
C_TYPES = {BOOL: "u8", INT32: "int", INT64: "i64", FLOAT32: "float", FLOAT64: "double"}

_FORMULAS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "neg": "-{}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "max": "larger({}, {})",
    "min": "smaller({}, {})",
    "select": "{} != 0 ? {} : {}",
    "if_found": "{} >= 0 ? {} : 0",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "abs": "fabs({})",
    "relu": "{0} < 0 ? 0 : {0}",
    "sigmoid": "1 / (1 + exp(-{}))",
}
"""The IR's other functions have the same names in C."""

_FOR_INTEGERS = _FORMULAS | {
    "add": "wrapping({}) + wrapping({})",
    "sub": "wrapping({}) - wrapping({})",
    "neg": "0 - wrapping({})",
    "mul": "wrapping({}) * wrapping({})",
    "abs": "{0} < 0 ? 0 - wrapping({0}) : wrapping({0})",
    "fmod": "left_over({}, {})",
}

MIX = "\n".join(
    [
        "DEVICE int mix(int key, int counter) {",
        f"    unsigned bits = (unsigned)key ^ ((unsigned)counter + 1u) * {MIX_STRIDE}u;",
        *(f"    bits = (bits ^ bits >> {shift}) * {multiplier}u;" for shift, multiplier in MIX_ROUNDS),
        "    return (int)bits;",
        "}",
    ]
)


def applied(function: str, dtype: DType, *arguments: str) -> str:
    """The arguments are names or elements of arrays. The result must be assigned to a variable of its type."""
    formulas = _FORMULAS if dtype.kind == "f" else _FOR_INTEGERS
    if function in formulas:
        return formulas[function].format(*arguments)
    return f"{function}({', '.join(arguments)})"


def converted(name: str, source: DType, target: DType) -> str:
    if target == BOOL:
        return f"{name} != 0"
    if source.kind == "f" and target.kind == "i":
        return f"saturated<{C_TYPES[target]}>({name})"
    return f"({C_TYPES[target]}){name}"


def literal(value: float, dtype: DType) -> str:
    if dtype.kind != "f":
        return f"({C_TYPES[dtype]})({_integer(int(value))})"
    if math.isfinite(value):
        return f"{float(value)!r}f" if dtype == FLOAT32 else repr(float(value))
    reinterpret = "__int_as_float" if dtype == FLOAT32 else "__longlong_as_double"
    bits = np.array(value, dtype).view(f"i{dtype.itemsize}")
    return f"{reinterpret}({_integer(int(bits))})"


def truth(flag: bool) -> str:
    """As the argument of a template."""
    return "true" if flag else "false"


def _integer(value: int) -> str:
    """C++ has no negative literals, and the lowest integer has no opposite."""
    return f"{value + 1}LL - 1" if value == np.iinfo(INT64).min else f"{value}LL"
