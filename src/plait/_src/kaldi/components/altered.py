"""Identities whose derivative is changed on purpose, by a rule that is compiled like any other arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from plait._src.engine.ir.primitives.maps import StopGradient
from plait._src.engine.ir.value import Value, concatenate
from plait._src.engine.runtime.batches import Dims
from plait._src.kaldi.components.base import Setting, Term
from plait._src.kaldi.tokens import Array
from plait._src.model.graph.function import apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operation

Rule: TypeAlias = Callable[[Value, Value, Value], Value]
"""From a row's derivative, its value and its controls, to the derivative that is passed on."""

REPAIR_CHANCE = 0.5
"""The share of minibatches that self-repair acts on."""


@dataclass(frozen=True)
class _Altered(StopGradient):
    """The back ends know it as an identity of one operand, so the controls ride along after the first `dim` elements.

    `use` keeps two uses apart, whose derivatives must not be added before the rule sees them.
    """

    rule: Rule = field(repr=False)
    dim: int
    use: object = field(repr=False)

    def is_differentiable(self, position: int) -> bool:
        return position == 0

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        assert tangents[0] is not None
        return tangents[0].apply(self, operands[0])

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        primal, width = operands[1], cotangent.shape[0]
        controls = primal.slice(0, self.dim, width) if width != self.dim else primal
        passed = self.rule(cotangent.slice(0, 0, self.dim), primal.slice(0, 0, self.dim), controls)
        return passed.pad(0, 0, width - self.dim)


@dataclass(frozen=True, eq=False)
class _AlterDerivative(Operation):
    rule: Rule

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return shapes[0]

    def attributes(self) -> dict[str, Any]:
        return {}

    def lower(self, context: Lowering, *operands: Value) -> Value:
        space, dim = context.output_space(context.node.outputs[0]), operands[0].shape[0]
        assert isinstance(dim, int)
        joined = concatenate([x.broadcast_rows(space) for x in operands], 0)
        return joined.apply(_Altered(self.rule, dim, object())).slice(0, 0, dim)


def alter(x: Term, rule: Rule, *controls: Term) -> Term:
    return apply(_AlterDerivative(rule), x, *controls)


def norm(x: Value) -> Value:
    return (x * x).sum().map("sqrt")


def limit_norm(x: Value, limit: float) -> Value:
    length = norm(x)
    return x * length.map("greater", limit).select(limit / length, 1)


def repairs(setting: Setting) -> bool:
    return setting.training and setting.alters_derivatives


def occasionally(setting: Setting, dim: int, strengths: Callable[[], Array], chance: float = REPAIR_CHANCE) -> Term:
    """A control that is zero in most minibatches, and in the others is large enough to average `strengths()`."""

    def make(indexes: Array, rng: np.random.Generator) -> Array:
        row = strengths() * ((rng.random() < chance) / chance)
        return np.broadcast_to(np.float32(1) * row, (len(indexes), dim)).astype(np.float32)

    return setting.per_row(dim, make)


def centre_sigmoid(derivative: Value, x: Value, strength: Value) -> Value:
    return derivative + strength * (1 - 2 * x.map("sigmoid"))


def centre_tanh(derivative: Value, x: Value, strength: Value) -> Value:
    return derivative - strength * x.map("tanh")


def push(derivative: Value, x: Value, strength: Value) -> Value:
    return derivative + strength
