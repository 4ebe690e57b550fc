"""A training step as one program: forward, backward and every learner's update."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from plait.autodiff import vjp
from plait.eval.criteria import counted_variable, total_of
from plait.graph.evaluation import observed_inputs, ready_to_differentiate
from plait.graph.lowering import InputForm, Lowering
from plait.graph.variable import Variable
from plait.ir.primitives.sources import SizeOf
from plait.ir.types import FLOAT64
from plait.ir.value import Value, concatenate
from plait.runtime.executable import Executable
from plait.train.custom_learners import UserLearner
from plait.train.learner import Learner

Condition: TypeAlias = Callable[[Sequence[Value], Sequence[Value], Value], Sequence[Value]]
"""From all the parameters, their gradients and the number of samples, to the gradients that the learners get."""


class TrainingStep:
    """Its first output holds the sum of the loss, the sum of the metric (or 0) and the number of samples.

    Then come `outputs`, and then the gradients for the learners that update in Python. Any further outputs are
    there only so that a user function's `backward` runs even with no parameter beneath it.
    """

    def __init__(
        self,
        criteria: Sequence[Variable],
        outputs: Sequence[Variable],
        learners: Sequence[Learner],
        forms: Mapping[Variable, InputForm],
        condition: Condition | None = None,
    ) -> None:
        self.user_learners = [learner for learner in learners if isinstance(learner, UserLearner)]
        self.fused_learners = [learner for learner in learners if not isinstance(learner, UserLearner)]
        context = Lowering([*criteria, *outputs], forms, training=True)
        count = context[counted_variable(criteria[0])].space.rows
        self.output_types = [context[x].type for x in outputs]
        observed = observed_inputs(criteria[0])
        wanted = [*(total_of(context, x) for x in criteria), *(context[x] for x in (*outputs, *observed))]
        copy = ready_to_differentiate(context, wanted)
        build, copies = copy.build, iter(copy.outputs)
        totals, results = [next(copies) for _ in criteria], [next(copies) for _ in outputs]
        # The optimized copy has the same inputs, so the context goes on to serve it.
        context.build, context.updates = build, copy.updates

        build.location = totals[0].node.location
        parameters = [parameter for learner in learners for parameter in learner._parameters]
        weights = [context.array_input(x._array) for x in parameters]
        values = vjp(build, [(totals[0], totals[0].full(1))], [*weights, *copies])
        samples = build.apply(SizeOf(count, FLOAT64))
        # Where every sequence is empty, the gradients are zero. They must not be divided by zero.
        divisor, raw = samples.map("max", 1), values[: len(weights)]
        gradients = dict(zip(parameters, condition(weights, raw, divisor) if condition else raw, strict=True))
        for learner in self.fused_learners:
            with build.at(learner._location):
                learner._build_update(context, [gradients[x] for x in learner._parameters], divisor)
        results += [gradients[x] for learner in self.user_learners for x in learner._parameters]
        figures = totals[0], totals[1] if len(totals) > 1 else samples.full(0), samples
        sums = concatenate([figure.cast(FLOAT64).reshape([1]) for figure in figures], 0)
        self.run = Executable(
            build.finish([sums, *results, *values[len(parameters) :]], context.updates), recurring=True
        )
        self.arrays: list[Any] = context.arrays[len(forms) :]
