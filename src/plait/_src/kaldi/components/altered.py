"""Identities whose derivative is changed on purpose, by a rule that is compiled like any other arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from plait._src.engine.autodiff.custom import with_gradient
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


@dataclass(frozen=True, eq=False)
class _AlterDerivative(Operation):
    rule: Rule

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return shapes[0]

    def attributes(self) -> dict[str, Any]:
        return {}

    def lower(self, context: Lowering, *operands: Value) -> Value:
        space = context.output_space(context.node.outputs[0])
        x, *controls = (operand.broadcast_rows(space) for operand in operands)
        return with_gradient(x, self._gradient, [x], [concatenate(controls, 0) if controls else x])

    def _gradient(self, cotangent: Value, result: Value, sources: Sequence[Value], position: int) -> Value:
        x, controls = sources
        return self.rule(cotangent, x, controls)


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

    def make(rng: np.random.Generator) -> Array:
        return np.broadcast_to(strengths() * ((rng.random() < chance) / chance), (dim,))

    return setting.per_pass(dim, make)


def centre_sigmoid(derivative: Value, x: Value, strength: Value) -> Value:
    return derivative + strength * (1 - 2 * x.map("sigmoid"))


def centre_tanh(derivative: Value, x: Value, strength: Value) -> Value:
    return derivative - strength * x.map("tanh")


def push(derivative: Value, x: Value, strength: Value) -> Value:
    return derivative + strength
