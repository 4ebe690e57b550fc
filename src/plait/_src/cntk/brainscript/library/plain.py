"""Functions of numbers, strings, arrays and functions, and the operations that are refused by name."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src.cntk.brainscript.language.builtins import Size, is_none
from plait._src.cntk.brainscript.language.sites import Site
from plait._src.cntk.brainscript.language.values import (
    MOST_ELEMENTS,
    Argument,
    Array,
    Composition,
    Procedure,
    Record,
    Steps,
    Thunk,
    as_array,
    check_length,
    given,
    shown,
)
from plait._src.cntk.brainscript.library.nodes import Call, Node, builtin, function

_NUMBER_FORMAT = re.compile(r"[-+ 0]?\d{0,2}(\.\d{0,2})?[dfeg]?")
_MOST_SHOWN = 1000


@function("Length")
def length(x: Any) -> float:
    return float(len(x) if isinstance(x, str) else len(as_array(x).items))


@function("Repeat")
def repeat(call: Call, N: int, what: Any) -> Array:
    items = as_array(what).items
    check_length(N * len(items), call.site)
    return Array(list(items) * N)


@function("Sequential")
def sequential(arrayOfFunctions: list[Procedure]) -> Procedure:
    return Composition(arrayOfFunctions, "the layers of a Sequential")


@function("Min")
def minimum(a: float, b: float) -> float:
    return min(a, b)


@function("Max")
def maximum(a: float, b: float) -> float:
    return max(a, b)


@function("Sign")
def sign(x: float) -> float:
    return float((x > 0) - (x < 0))


@function("Mod")
def remainder(call: Call, x: int, y: int) -> float:
    return x - y * quotient(call, x, y)


@function("IntDiv")
def quotient(call: Call, x: int, y: int) -> float:
    if y == 0:
        raise call.site.error(f"cannot divide {x} by 0")
    return float(math.trunc(x / y))


@function("IsArray")
def is_array(x: Any) -> bool:
    return isinstance(x, Array)


@function("IsDouble")
def is_double(x: Any) -> bool:
    return isinstance(x, float)


@function("IsBool")
def is_bool(x: Any) -> bool:
    return isinstance(x, bool)


@function("IsSameObject")
def is_same_object(a: Any, b: Any) -> bool:
    return a is b or (is_none(a) and is_none(b))


@function("_IsNone")
def is_omitted(x: Any) -> bool:
    return is_none(x)


@function("Fail")
def fail(call: Call, what: str) -> None:
    raise call.site.error(what)


@function("Chr")
def character(call: Call, code: Size) -> str:
    if code > sys.maxunicode or 0xD800 <= code < 0xE000:
        raise call.site.error(f"no character has the code {code}")
    return chr(code)


@function("Replace")
def replace(call: Call, text: str, old: str, new: str) -> str:
    if old and len(text) + text.count(old) * (len(new) - len(old)) > MOST_ELEMENTS:
        raise call.site.error(f"a string may have {MOST_ELEMENTS:,} characters at most")
    return text.replace(old, new) if old else text


@function("Substr")
def substring(text: str, begin: int, count: int) -> str:
    return text[begin:][:count] if count >= 0 else text[begin:]


@function("Format")
def formatted(call: Call, value: Any, format: str) -> Steps:
    """`format` is printf's, for numbers, without the percent sign."""
    if not _NUMBER_FORMAT.fullmatch(format):
        raise call.site.error(f"the format {format!r} must be like '.3f', '5d' or ''")
    if isinstance(value, Array):
        parts = []
        for position in range(min(len(value.items), _MOST_SHOWN)):
            item = yield value.items[position]
            parts.append(shown(item) if isinstance(item, Array) else (yield formatted(call, item, format)))
        return f"({' : '.join(parts)})"
    if isinstance(value, float):
        if not np.isfinite(value):
            return f"{value:g}"
        kind = "" if format[-1:].isalpha() else "d" if value.is_integer() else "f"
        return f"%{format}{kind}" % value
    if isinstance(value, Node):
        return f"{value.name} = {value.description.operation}"
    return value if isinstance(value, str) else str(value).lower() if isinstance(value, bool) else shown(value)


@function("Print")
def print_value(call: Call, value: Any, *, format: str = "") -> Steps:
    print((yield formatted(call, value, format)), file=sys.stderr)
    return value


@function("Trace")
def trace(
    call: Call,
    node: Node,
    *,
    say: str = "",
    logFirst: Size = 10,
    logFrequency: Size = 100,
    logGradientToo: bool = False,
    onlyUpToRow: Size = 100_000_000,
    onlyUpToT: Size = 100_000_000,
    format: Record | None = None,
    tag: str = "",
) -> Steps:
    """An identity in the graph. Whoever runs the network logs its value."""
    if logGradientToo:
        raise call.site.error("logGradientToo=true is not supported")
    layout = {}
    for key, thunk in (format.members if format else {}).items():
        layout[key] = yield thunk
        if not isinstance(layout[key], str | float | bool):
            raise call.site.error(f"{key} must be a string, a number or a Boolean, and this is {shown(layout[key])}")
    result = yield builtin("Pass", call.context).call([given(node)], {"tag": given(tag)}, call.site, call.path)
    limits = {"logFirst": logFirst, "logFrequency": logFrequency, "onlyUpToRow": onlyUpToRow, "onlyUpToT": onlyUpToT}
    result.description.operation, result.description.trace = "Trace", {"say": say, **limits, "format": layout}
    return result


@dataclass(eq=False, repr=False)
class _Refused(Procedure):
    name: str

    def call(self, positional: Sequence[Argument], named: Mapping[str, Argument], site: Site, path: str) -> Steps:
        raise site.error(f"{self.name} is not supported")


REFUSED = {
    name: Thunk.of(_Refused(name))
    for name in (
        "CRF",
        "Diagonal",
        "DummyCriterion",
        "EnvironmentInput",
        "EpochAccumulator",
        "GMMLogLikelihood",
        "LatticeSequenceWithSoftmax",
        "NCEBasedCrossEntropyWithSoftmax",
        "QuantizedTimes",
        "SequenceWithLattice",
        "SequenceWithSoftmax",
        "Shift",
        "TimeReverse",
    )
}
