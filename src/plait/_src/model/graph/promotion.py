"""The element type of an operation's result, from those of its operands."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from plait._src.base.errors import ShapeError
from plait._src.engine.ir.types import BOOL, FLOAT32, INT64, DType
from plait._src.model.graph.stored import Constant
from plait._src.model.graph.variable import Variable, source_of

if TYPE_CHECKING:
    from plait._src.model.graph.operation import Operation


class Keeps(enum.Enum):
    """What an operation gives if none of its operands is floating."""

    NOTHING = "float32"
    INTEGERS = "integers, as which bools count too"
    ELEMENTS = "integers or bools"


def keeps_beside(filler: float) -> Keeps:
    """For an operation that moves elements, and puts this number among them."""
    if filler in (0, 1):
        return Keeps.ELEMENTS
    return Keeps.INTEGERS if filler % 1 == 0 and abs(filler) < 2**31 else Keeps.NOTHING


def is_real(variable: Variable) -> bool:
    return variable._dtype is not None and variable._dtype.kind == "f"


def is_discrete(variable: Variable) -> bool:
    return variable._dtype is not None and variable._dtype.kind != "f"


def is_of_integers(variable: Variable) -> bool:
    return variable._dtype is not None and variable._dtype.kind == "i"


def is_literal(variable: Variable) -> bool:
    """Whether it was given to an operation as a plain number or array."""
    return isinstance(source := source_of(variable), Constant) and source._is_literal


def is_whole_literal(variable: Variable) -> bool:
    return isinstance(source := source_of(variable), Constant) and source._is_whole


def promoted(operation: Operation, operands: Sequence[Variable], keeps: Keeps) -> DType | None:
    """Constants adapt to floating variables. An operand whose type is not known yet is passed over."""
    variables = [x for x in operands if not source_of(x).is_constant]
    reals = list(dict.fromkeys(x._dtype for x in variables if is_real(x)))
    if len(reals) > 1:
        raise ShapeError(
            f"{operation.title} cannot mix {reals[0]} and {reals[1]}",
            hint="Declare both with one dtype, or convert one with cast.",
        )
    if reals:
        return reals[0]
    if any(is_discrete(x) and not is_literal(x) for x in operands):
        return _beside_discrete(operands, keeps)
    if variables or not operands:
        return None
    return operands[0]._dtype if is_real(operands[0]) else FLOAT32


def _beside_discrete(operands: Sequence[Variable], keeps: Keeps) -> DType | None:
    if reals := [x for x in operands if is_real(x) and not is_whole_literal(x)]:
        return FLOAT32 if is_literal(reals[0]) else reals[0]._dtype
    if keeps is Keeps.NOTHING:
        return FLOAT32
    dtype = np.result_type(*(x.dtype for x in operands if is_discrete(x)))
    numbers = [
        source._number for source in map(source_of, operands) if isinstance(source, Constant) and is_real(source)
    ]
    stays_bool = keeps is Keeps.ELEMENTS and all(number in (0, 1) for number in numbers)
    return INT64 if dtype == BOOL and not stays_bool else dtype
