"""The operations that only imported ONNX models have. They have codes of their own, which CNTK refuses."""

from __future__ import annotations

from collections.abc import Callable

from plait._src.formats.codes import Op
from plait._src.formats.operations.table import Stored, Table
from plait._src.formats.records import Leaf
from plait._src.formats.terms import Term, term
from plait._src.model.graph.variable import Kind, new_variable
from plait._src.model.ops.library import LibraryCall, operation_of
from plait._src.model.ops.sized import BroadcastTo, Positions, ReshapeTo, Sized, Sizes, SliceFrom

_ONLY_FORMULAS = (ReshapeTo, BroadcastTo, Positions, Sizes)


_EXACT = {"div": "divide", "max": "maximum", "min": "minimum", "erf": "saturated_erf"} | {
    name: name for name in ("log", "log1p", "expm1", "sqrt")
}
"""Version 1 had one code for these functions of the library."""


def _read_exact(stored: Stored) -> LibraryCall:
    function = _EXACT[stored.text("function")]
    options = {"ties": "first"} if function in ("maximum", "minimum") else {}
    return operation_of(function, *[new_variable(Kind.PLACEHOLDER) for _ in stored.call.inputs], **options)


def _formulas(stored: Stored) -> tuple[str, ...]:
    return tuple(map(str, stored["formulas"]))


def _reader(kind: type[Sized]) -> Callable[[Stored], Sized]:
    return lambda stored: kind(_formulas(stored))


def _write_sized(operation: Sized, *operands: Leaf) -> Term:
    return term(Op[operation.op_name], *operands, **operation.attributes() | {"formulas": list(operation.formulas)})


TABLE = Table(
    readers={
        **{Op[kind.__name__]: _reader(kind) for kind in _ONLY_FORMULAS},
        Op.SliceFrom: lambda stored: SliceFrom(_formulas(stored), int(stored["axis"])),
        Op.Exact: _read_exact,
    },
    writers={
        **dict.fromkeys((*_ONLY_FORMULAS, SliceFrom), _write_sized),
    },
)
