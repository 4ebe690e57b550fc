"""What the operators do with numbers, strings, Booleans and functions, and which operations they are for nodes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait._src.cntk.brainscript.language.sites import Site
from plait._src.cntk.brainscript.language.values import MOST_ELEMENTS, Array, Composition, Procedure, Tensor, shown

_INFIX_NAMES = {
    "+": "Plus",
    "-": "Minus",
    "*": "Times",
    ".*": "ElementTimes",
    "/": "ElementDivide",
    "**": "Pow",
    "==": "Equal",
    "!=": "NotEqual",
    "<": "Less",
    "<=": "LessEqual",
    ">": "Greater",
    ">=": "GreaterEqual",
    "&&": "ElementTimes",
    "||": "_Or",
    "^": "_Xor",
}
_PREFIX_NAMES = {"-": "Negate", "!": "_Not"}
_INFIX_STEMS = _INFIX_NAMES | {
    "/": "Div",
    "<": "LT",
    "<=": "LE",
    ">": "GT",
    ">=": "GT",  # As in CNTK.
    "&&": "And",
    "||": "Or",
    "^": "Xor",
    "%": "Mod",
    ">>": "Before",
    "<<": "Shift",
}
_PREFIX_PARTS = {"+": "", "-": "_negate", "!": "_not"}

_Table = dict[str, Callable[..., Any]]
_COMPARISONS: _Table = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_ARITHMETIC: _Table = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    ".*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "%": np.fmod,
}
_BY_TYPES: dict[tuple[type, ...], _Table] = {
    (float,): {"-": operator.neg, "+": operator.pos},
    (bool,): {"!": operator.not_},
    (float, float): _COMPARISONS | _ARITHMETIC,
    (str, str): _COMPARISONS | {"+": operator.add},
    (bool, bool): _COMPARISONS | {"&&": operator.and_, "||": operator.or_, "^": operator.xor},
}


def operand_parts(symbol: str, count: int) -> list[str]:
    """What each operand adds to the path of the result."""
    return [_PREFIX_PARTS[symbol]] if count == 1 else [f"{_INFIX_STEMS[symbol]}Args[{n}]" for n in range(count)]


def operation_for(symbol: str, operands: Sequence[Any]) -> str | None:
    """The library's function that an operator stands for, if an operand is a node."""
    nodes = [isinstance(x, Tensor) for x in operands]
    if not any(nodes) or not all(isinstance(x, Tensor | float | bool) for x in operands):
        return None
    if symbol == "*" and not all(nodes):
        return "ElementTimes"
    return (_INFIX_NAMES if len(operands) == 2 else _PREFIX_NAMES).get(symbol)


def on_plain_values(symbol: str, operands: Sequence[Any], site: Site) -> Any:
    if symbol in (">>", "<<") and all(isinstance(x, Procedure) for x in operands):
        return Composition(operands if symbol == ">>" else operands[::-1], link="arg")
    if symbol == "<<" and isinstance(array := operands[0], Array) and isinstance(count := operands[1], float):
        if not (count >= 0 and count.is_integer()):
            raise site.error(f"<< drops a whole number of an array's first elements, and this is {shown(count)}")
        return Array([array.items[n] for n in range(int(count), len(array.items))])
    if symbol == "+" and len(operands) == 1 and isinstance(operands[0], Tensor):
        return operands[0]
    if (function := _BY_TYPES.get(tuple(map(type, operands)), {}).get(symbol)) is None:
        is_layer = any(isinstance(x, Procedure) for x in operands)
        raise site.error(
            f"the operator {symbol} cannot be applied to {' and '.join(map(shown, operands))}",
            "A layer must be applied to an input first, as in DenseLayer{10}(x)." if is_layer else "",
        )
    with np.errstate(all="ignore"):
        result = function(*operands)
    if isinstance(result, str) and len(result) > MOST_ELEMENTS:
        raise site.error(f"a string may have {MOST_ELEMENTS:,} characters, and this would have {len(result):,}")
    return float(result) if isinstance(result, float) else result
