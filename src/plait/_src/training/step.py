"""A training step as one program: forward, backward and every learner's update."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from plait._src.base.memos import Memo, cached_property
from plait._src.engine.autodiff import vjp
from plait._src.engine.backends.stores import Store
from plait._src.engine.ir.geometry import BATCH_SIZE, Geometry
from plait._src.engine.ir.primitives.sources import SizeOf
from plait._src.engine.ir.types import FLOAT64, Array
from plait._src.engine.ir.value import Value, concatenate
from plait._src.engine.runtime.executable import Executable, forced_backend, on_host, placement
from plait._src.engine.runtime.workers import Workers
from plait._src.model.graph.evaluation import observed_inputs, ready_to_differentiate
from plait._src.model.graph.facts import store_of
from plait._src.model.graph.lowering import InputForm, Lowering
from plait._src.model.graph.stored import Parameter
from plait._src.model.graph.variable import Variable
from plait._src.training.custom_learners import UserLearner
from plait._src.training.evaluation.criteria import counted_variable, total_of
from plait._src.training.learner import Learner
from plait._src.training.ledger import Receipt
from plait._src.training.parallel.pooling import PoolingLowering, counts_other_samples
from plait._src.training.touched_rows import TouchedRows, touched_rows

MEETING = "train_minibatch"
"""What workers meet for during a step, and after it."""


class Condition(Protocol):
    """From all the parameters, their gradients and the number of samples, to the gradients that the learners get."""

    @property
    def keeps_zeros(self) -> bool:
        """Whether it reads no parameter, and a gradient's zeros may as well be left out."""

    def __call__(self, parameters: Sequence[Value], gradients: Sequence[Value], samples: Value) -> Sequence[Value]: ...


class _Updating:
    """A program that makes the updates of some learners, and returns the gradients for those that update in Python."""

    def __init__(self, learners: Sequence[Learner], whole: Collection[Parameter] = ()) -> None:
        self._user_learners = [learner for learner in learners if isinstance(learner, UserLearner)]
        self._fused_learners = [learner for learner in learners if not isinstance(learner, UserLearner)]
        self._parameters = [parameter for learner in learners for parameter in learner._parameters]
        self._whole = set(whole)
        self._touched: dict[Parameter, TouchedRows] = {}

    def _add_updates(
        self, context: Lowering, gradients: Sequence[Value], samples: Value, condition: Condition | None
    ) -> list[Value]:
        # Where every sequence is empty, the gradients are zero. They must not be divided by zero.
        divisor = samples.map("max", 1)
        if condition is None or condition.keeps_zeros:
            gradients = self._narrowed(gradients)
        if condition and gradients:
            gradients = condition([context.array_input(store_of(x)) for x in self._parameters], gradients, divisor)
        given = dict(zip(self._parameters, gradients, strict=True))
        for learner in self._fused_learners:
            with context.build.at(learner._made_at):
                learner._build_update(context, [given[x] for x in learner._parameters], divisor, self._touched)
        return [given[x] for learner in self._user_learners for x in learner._parameters]

    def _narrowed(self, gradients: Sequence[Value]) -> list[Value]:
        """Where a learner can leave a table's other rows alone, only the gradient of those that were looked up."""
        given = dict(zip(self._parameters, gradients, strict=True))
        for learner in self._fused_learners:
            for parameter in filter(learner._skips_zeros, learner._parameters):
                if parameter not in self._whole and (rows := touched_rows(given[parameter])):
                    self._touched[parameter], given[parameter] = rows, rows.gradient
        return list(given.values())

    def finish(self, gradients: Sequence[Array], samples: int, ends_sweep: bool) -> bool:
        """Run the updates in Python. Returns whether any learner has updated."""
        if not self._user_learners:
            return bool(self._fused_learners)
        remaining = map(on_host, gradients)
        answers = [learner._take(remaining, samples, ends_sweep) for learner in self._user_learners]
        return bool(self._fused_learners) or any(answers)


class _WorkerLowering(PoolingLowering):
    """Workers hold different samples at the same places, so each needs random numbers of its own for them."""

    def __init__(
        self, roots: Sequence[Variable], forms: Mapping[Variable, InputForm], rank: int, pool: Workers | None
    ) -> None:
        self._rank = rank
        super().__init__(roots, forms, True, pool, MEETING)

    def random_key(self, seed: int) -> Value:
        key = super().random_key(seed)
        return key.map("mix", self._rank) if self._rank and self.node.outputs[0].dynamic_axes else key


class TrainingStep(_Updating):
    """It writes the sum of the loss and the sum of the metric (or 0), over `samples` samples, into the `receipt`.

    It returns `outputs`, and then the gradients for the learners that update in Python. Any further results are there
    only so that a user function's `backward` runs even with no parameter beneath it. A step that `is_for_card` returns
    the two sums as well, last of all, so that they can be read later and nothing need wait for them.
    The gradients of the parameters in `sent` are written into those arrays, and their learners are left to an
    `UpdateStep`. The tables in `whole` get a dense update, even if their learners could skip rows.
    With a `pool` of workers, the sums are this one's part of those for all their samples together.
    """

    def __init__(
        self,
        criteria: Sequence[Variable],
        outputs: Sequence[Variable],
        learners: Sequence[Learner],
        forms: Mapping[Variable, InputForm],
        receipt: Receipt,
        condition: Condition | None = None,
        sent: Mapping[Parameter, Array] = {},
        rank: int = 0,
        pool: Workers | None = None,
        whole: Collection[Parameter] = (),
    ) -> None:
        super().__init__([learner for learner in learners if learner._parameters[0] not in sent], whole)
        context = _WorkerLowering([*criteria, *outputs], forms, rank, pool)
        self.samples = context[counted_variable(criteria[0])].space.rows
        self.output_types = [context[x].type for x in outputs]
        observed = observed_inputs(criteria[0])
        wanted = [context.own_part(x, total_of(context, x), self.samples) for x in criteria]
        if counts_other_samples(criteria):
            # Everything that reports the metric divides it by the loss's count.
            with context.build.at(wanted[1].node.location):
                own_count = context.whole_count(context[counted_variable(criteria[1])].space.rows).map("max", 1)
                wanted[1] = wanted[1].cast(FLOAT64) * context.whole_count(self.samples) / own_count
        wanted += [context[x] for x in (*outputs, *observed)]
        copy = ready_to_differentiate(context, wanted)
        build, copies = copy.build, iter(copy.outputs)
        totals, results = [next(copies) for _ in criteria], [next(copies) for _ in outputs]
        # The optimized copy has the same inputs, so the context goes on to serve it.
        context.build, context.updates = build, copy.updates

        build.location = totals[0].node.location
        weights = [context.array_input(store_of(x)) for x in (*self._parameters, *sent)]
        values = vjp(build, [(totals[0], totals[0].full(1))], [*weights, *copies])
        samples, kept = build.apply(SizeOf(self.samples, FLOAT64)), len(self._parameters)
        results += self._add_updates(context, values[:kept], samples, condition)
        for (parameter, array), gradient in zip(sent.items(), values[kept:], strict=False):
            context.updates.pop(context.position_of(store_of(parameter)), None)  # A learner overrides an `assign`.
            context.updates[context.position_of(array)] = gradient
        loss, metric = totals[0].cast(FLOAT64), totals[1].cast(FLOAT64) if len(totals) > 1 else samples.full(0)
        receipt.add_to(context, loss, metric, samples)
        results += values[len(weights) :]
        self.is_for_card = placement(forced_backend()) is not None
        if self.is_for_card:
            results.append(concatenate([loss.reshape([1]), metric.reshape([1])], 0))
        self._program = build.finish(results, context.updates)
        self.arrays: list[Any] = context.arrays[len(forms) :]
        self._updated = [context.arrays[position] for position in context.updates]
        self._counted = {symbol: n for rows in self._touched.values() for symbol, n in rows.counted.items()}
        self._geometries: Memo[tuple[object, ...], Geometry] = Memo(8)
        # The lengths of an axis that depends on data are not known in time.
        self._savings = {} if build.defines_axes else {table: rows.saving for table, rows in self._touched.items()}

    @cached_property
    def run(self) -> Executable:
        """It waits for its first use, since every minibatch may turn out to be too crowded for this step."""
        return Executable(self._program, recurring=True)

    def announce_changes(self) -> None:
        """A call that was interrupted may not have told the stores that it updated, which keep packed copies."""
        for store in self._updated:
            if isinstance(store, Store):
                store.end_change()

    def with_entry_counts(self, geometry: Geometry, inputs: Sequence[Any]) -> Geometry:
        if not self._counted:
            return geometry
        counts = {symbol: len(inputs[position].indices) for symbol, position in self._counted.items()}
        key = geometry, *counts.values()
        return self._geometries.get(key) or self._geometries.keep(key, geometry.with_symbols(counts))

    def crowded_tables(self, geometry: Geometry) -> list[Parameter]:
        """Those that are quicker to update whole, given how many ids this minibatch has."""
        if not self._savings or BATCH_SIZE not in geometry.symbols:
            return []
        return [table for table, saving in self._savings.items() if geometry.size(saving) < 0]


class UpdateStep(_Updating):
    """The learners' updates alone, from gradients in arrays that stay where they are."""

    def __init__(
        self, learners: Sequence[Learner], gradients: Mapping[Parameter, Array], condition: Condition | None
    ) -> None:
        super().__init__(learners)
        context, self._samples, self._geometry = Lowering([], {}, training=True), np.zeros(()), Geometry({}, {})
        with context.build.at(learners[0]._made_at):
            given = [context.array_input(gradients[x]) for x in self._parameters]
            results = self._add_updates(context, given, context.array_input(self._samples), condition)
        self._run = Executable(context.build.finish(results, context.updates), recurring=True)
        self._arrays = context.arrays

    def __call__(self, samples: int, ends_sweep: bool) -> bool:
        self._samples[...] = samples
        return self.finish(self._run(self._arrays, self._geometry)[0], samples, ends_sweep)
