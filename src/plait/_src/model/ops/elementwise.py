"""The operations of CNTK's vocabulary that work element by element, as a table over the tensor library."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from plait._src import tensor
from plait._src.engine.ir.types import DType
from plait._src.engine.ir.value import Value
from plait._src.model.graph.facts import number_of
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.promotion import Keeps, is_discrete, is_whole_literal, promoted
from plait._src.model.graph.variable import Variable, source_of
from plait._src.model.ops.broadcasting import Elementwise
from plait._src.model.ops.cntk_values import CNTK_MEANINGS, clip_keeping_slope, zero_with_slope


def _as_numbers(compare: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """Truth is 1 and falsehood is 0, in the type of the operands."""
    return lambda left, right: compare(left, right).cast(left.dtype)


def _round(x: Value) -> Value:
    """Halves go upward. Adding a half first would itself be rounded."""
    below = tensor.floor(x)
    return tensor.add(below, tensor.greater_equal(x - below, 0.5))


def _straight_through(x: Value) -> Value:
    return x.map("greater", 0).select(1, -1) + zero_with_slope(clip_keeping_slope(x, -1, 1))


class _Kind(NamedTuple):
    meaning: Callable[..., Value]
    keeps: Keeps = Keeps.NOTHING
    title: str = ""


_KINDS = {
    "Plus": _Kind(tensor.add, Keeps.INTEGERS),
    "Minus": _Kind(tensor.subtract, Keeps.INTEGERS),
    "ElementTimes": _Kind(tensor.multiply, Keeps.INTEGERS),
    "ElementDivide": _Kind(tensor.divide),
    "Pow": _Kind(tensor.power),
    "LogPlus": _Kind(tensor.logaddexp, title="log_add_exp"),
    "Negate": _Kind(tensor.negative, Keeps.INTEGERS),
    "Abs": _Kind(tensor.absolute, Keeps.INTEGERS),
    "Floor": _Kind(tensor.floor, Keeps.INTEGERS),
    "Round": _Kind(_round, Keeps.INTEGERS),
    "Reciprocal": _Kind(tensor.reciprocal),
    "Sqrt": _Kind(tensor.sqrt),
    "RootOfSquares": _Kind(tensor.root, title="sqrt"),
    "Exp": _Kind(tensor.exp),
    "Log": _Kind(tensor.log),
    "Sin": _Kind(tensor.sin),
    "Cos": _Kind(tensor.cos),
    "Tan": _Kind(tensor.tan),
    "Asin": _Kind(tensor.arcsin),
    "Acos": _Kind(tensor.arccos),
    "Atan": _Kind(tensor.arctan),
    "Sinh": _Kind(tensor.sinh),
    "Cosh": _Kind(tensor.cosh),
    "Tanh": _Kind(tensor.tanh),
    "Asinh": _Kind(tensor.arcsinh),
    "Atanh": _Kind(tensor.arctanh),
    "Sigmoid": _Kind(tensor.sigmoid),
    "StableSigmoid": _Kind(tensor.sigmoid, title="sigmoid"),
    "ReLU": _Kind(tensor.relu, Keeps.INTEGERS, "relu"),
    "ELU": _Kind(tensor.elu, title="elu"),
    "StraightThrough": _Kind(_straight_through),
    "Equal": _Kind(_as_numbers(tensor.equal), Keeps.INTEGERS),
    "NotEqual": _Kind(_as_numbers(tensor.not_equal), Keeps.INTEGERS),
    "Less": _Kind(_as_numbers(tensor.less), Keeps.INTEGERS),
    "LessEqual": _Kind(_as_numbers(tensor.less_equal), Keeps.INTEGERS),
    "Greater": _Kind(_as_numbers(tensor.greater), Keeps.INTEGERS),
    "GreaterEqual": _Kind(_as_numbers(tensor.greater_equal), Keeps.INTEGERS),
    "ElementMax": _Kind(tensor.maximum, Keeps.ELEMENTS),
    "ElementMin": _Kind(tensor.minimum, Keeps.ELEMENTS),
    "Clip": _Kind(tensor.clip, Keeps.INTEGERS),
    "Select": _Kind(tensor.where, Keeps.ELEMENTS, "element_select"),
    "StopGradient": _Kind(tensor.stop_gradient, Keeps.ELEMENTS),
    "Pass": _Kind(lambda x: x, Keeps.ELEMENTS),
}


@dataclass(frozen=True)
class Arithmetic(Elementwise):
    kind: str

    @property
    def op_name(self) -> str:
        return "Sqrt" if self.kind == "RootOfSquares" else self.kind

    @property
    def title(self) -> str:
        return _KINDS[self.kind].title or super().title

    def attributes(self) -> dict[str, Any]:
        return {}

    def dtype(self, *operands: Variable) -> DType | None:
        if self.kind == "Pow" and is_whole_literal(operands[1]) and (number_of(source_of(operands[1])) or 0) > 0:
            return promoted(self, operands, Keeps.INTEGERS)
        chooses_integers = self.kind == "Select" and any(map(is_discrete, operands[1:]))
        return promoted(self, operands[1:] if chooses_integers else operands, _KINDS[self.kind].keeps)

    def operand_dtypes(self, result: DType | None, *operands: Variable) -> Sequence[DType | None]:
        dtypes = super().operand_dtypes(result, *operands)
        return [None, *dtypes[1:]] if self.kind == "Select" else dtypes

    def lower(self, context: Lowering, *operands: Value) -> Value:
        if context.node.is_cntk and self.kind in CNTK_MEANINGS:
            return CNTK_MEANINGS[self.kind](*operands)
        return _KINDS[self.kind].meaning(*operands)
