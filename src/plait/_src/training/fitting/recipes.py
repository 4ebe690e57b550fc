"""What the names and numbers passed to `fit` stand for: criteria, learners, penalties and clipping."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from plait._src.base.arguments import real_number
from plait._src.base.errors import ArgumentError, ShapeError
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import fits
from plait._src.model import ops
from plait._src.model.graph.describing import origin
from plait._src.model.graph.function import Function
from plait._src.model.graph.stored import Parameter
from plait._src.model.graph.variable import Variable
from plait._src.model.ops import criteria
from plait._src.model.ops.recurrent.ctc import ctc_loss
from plait._src.training import learners
from plait._src.training.clipping import within_norm
from plait._src.training.learner import Learner
from plait._src.training.rules import sign_of
from plait._src.training.schedules import IGNORE, as_schedule

CriterionLike: TypeAlias = str | Callable[[Any, Any], Function]
"""The name of a loss or a metric, or a function of (output, target)."""
LearnerName: TypeAlias = Literal["adam", "sgd", "momentum", "nesterov", "adagrad", "adadelta", "rmsprop"]
"""The learners that `fit` makes by name."""


def _classification_error(output: Variable, target: Any) -> Function:
    """A single output is the probability of class 1."""
    if math.prod(output.shape) == 1:
        return ops.not_equal(ops.greater(output, 0.5), ops.greater(target, 0.5))
    return criteria.classification_error(output, target)


CRITERIA: dict[str, Callable[[Any, Any], Function]] = {
    "squared_error": criteria.squared_error,
    "absolute_error": lambda output, target: ops.abs(output - target),
    "cross_entropy_with_softmax": criteria.cross_entropy_with_softmax,
    "binary_cross_entropy": criteria.binary_cross_entropy,
    "classification_error": _classification_error,
    "ctc_loss": ctc_loss,
}

# Each learner, and its usual rate.
_LEARNERS: dict[str, tuple[Callable[..., Learner], float]] = {
    "sgd": (learners.sgd, 0.01),
    "momentum": (learners.momentum_sgd, 0.01),
    "nesterov": (learners.nesterov, 0.01),
    "adagrad": (learners.adagrad, 0.01),
    "adadelta": (learners.adadelta, 1.0),
    "rmsprop": (partial(learners.adam, momentum=0.0, variance_momentum=0.9), 0.001),
    "adam": (learners.adam, 0.001),
}


def make_learner(learner: Any, learning_rate: Any, parameters: Sequence[Parameter]) -> Any:
    if isinstance(learner, str):
        if learner not in _LEARNERS:
            raise ArgumentError(f"learner is {learner!r}; it may be {', '.join(_LEARNERS)}, or a Learner")
        make, usual_rate = _LEARNERS[learner]
        rate = usual_rate if learning_rate is None else learning_rate
        if min(as_schedule(rate).values) < 0:
            raise ArgumentError(f"learning_rate cannot be {rate}")
        made = make(parameters, usual_rate)
        # Here even a rate with a unit applies to the mean gradient, and every checkpoint holds a state of means.
        made.minibatch_size = IGNORE
        made.reset_learning_rate(rate)
        return made
    if learning_rate is not None:
        raise ArgumentError("learning_rate goes with the name of a learner; a learner of your own has its own rate")
    if not callable(learner):
        return learner
    try:
        inspect.signature(learner).bind(parameters)
    except TypeError:
        raise ArgumentError(
            "a function that is given as the learner must take the parameters alone",
            hint='Pass a name, such as "sgd", or a function such as lambda parameters: sgd(parameters, 0.1).',
        ) from None
    return learner(parameters)


def make_criterion(criterion: Any, what: str, output: Variable, target: Any) -> Function:
    """One number for each sample or frame, whatever the rank of the output."""
    if isinstance(criterion, str) and criterion in CRITERIA:
        criterion = CRITERIA[criterion]
    if not callable(criterion):
        raise ArgumentError(
            f"{what} is {criterion!r}; it may be {', '.join(CRITERIA)}, or a function of (output, target)"
        )
    return ops.reduce_sum(criterion(output, target))


def make_target(output: Variable, column: Any) -> tuple[Variable, Any]:
    """An input for the targets, and what to compare the output with. Integers with one axis fewer are class numbers."""
    is_list = isinstance(column, list)
    rows = column[0] if is_list else column
    shape = rows.shape[len(output.dynamic_axes) - is_list :]
    classes = output.shape[-1] if output.shape else 1
    if rows.dtype.kind in "iub" and classes > 1 and shape == (1,) == (len(output.shape),):
        numbers = Variable(shape, output.dtype, False, False, output.dynamic_axes, "y")
        return numbers, ops.one_hot(ops.reshape(numbers, ()), classes)
    if rows.dtype.kind in "iub" and classes > 1 and fits(shape, output.shape[:-1]):
        numbers = Variable(output.shape[:-1], output.dtype, False, False, output.dynamic_axes, "y")
        return numbers, ops.one_hot(numbers, classes)
    if not fits(shape, output.shape) and not np.prod(shape) == np.prod(output.shape) == 1:
        raise ShapeError(
            f"each target in y has shape {shape}, and the model's output has shape {output.shape}",
            notes=[f"the output is {origin(output)}"],
            hint="Class numbers must be integers. Images have their channels first.",
        )
    target = Variable(output.shape, output.dtype, False, False, output.dynamic_axes, "y")
    return target, target


@dataclass(frozen=True)
class Conditioning:
    """Adds the penalties to the gradient of the mean loss, and then clips it."""

    l1: float
    l2: float
    clip_norm: float | None
    clip_value: float | None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is None or (value == 0 and name in ("l1", "l2")):
                continue
            if not real_number(value, name) > 0:
                raise ArgumentError(f"{name} must be positive, not {value!r}")

    @property
    def keeps_zeros(self) -> bool:
        return not (self.l1 or self.l2)

    def __call__(self, parameters: Sequence[Value], gradients: Sequence[Value], samples: Value) -> Sequence[Value]:
        """The gradients are sums over the samples, so the penalties and the limits are scaled up to match."""

        def scaled(amount: float, like: Value) -> Value:
            return (samples * amount).cast(like.dtype)

        results = []
        for w, g in zip(parameters, gradients, strict=True):
            if self.l1:
                g = g + sign_of(w) * scaled(self.l1, g)
            if self.l2:
                g = g + w * scaled(2 * self.l2, g)
            if self.clip_value:
                g = g.map("min", scaled(self.clip_value, g)).map("max", scaled(-self.clip_value, g))
            results.append(g)
        return within_norm(results, samples * self.clip_norm) if self.clip_norm else results
