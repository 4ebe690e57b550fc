"""The learner behind `sgd`, `adam` and their like: a rule, with clipping, penalties and noise around it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plait._src.base.errors import DataError
from plait._src.engine.backends.stores import Store
from plait._src.engine.ir import random
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import INDEX, Array
from plait._src.engine.ir.value import Value
from plait._src.model.graph.describing import origin
from plait._src.model.graph.facts import operands_of, operation_behind, store_of
from plait._src.model.graph.initializers import next_seed
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.node import sources
from plait._src.model.graph.operation import source_of
from plait._src.model.graph.stored import Parameter
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.spatial.batch_norm import BatchNormalization
from plait._src.training.clipping import within, within_norm
from plait._src.training.learner import Learner
from plait._src.training.learner_options import Common, Method, as_momentum, in_range
from plait._src.training.rules import Momentum, Rule, Settings, scaled
from plait._src.training.schedules import IGNORE, Schedule, Setting, as_schedule, for_mean_gradient
from plait._src.training.touched_rows import Touched

_NOISE_STEPS = 2**31


@dataclass
class _Scheduled:
    """A `Method` whose settings have been checked and made into schedules."""

    rule: Rule
    momentum: Schedule
    unit_gain: bool
    variance_momentum: Schedule

    @classmethod
    def of(cls, method: Method, minibatch_size: int | None, epoch_size: int | None) -> _Scheduled:
        momentum = as_momentum(method.momentum, "momentum", minibatch_size, epoch_size)
        variance_momentum = as_momentum(method.variance_momentum, "variance_momentum", minibatch_size, epoch_size)
        return cls(method.rule, momentum, method.unit_gain, variance_momentum)


class RuleLearner(Learner):
    """It follows `method` under CNTK's conventions, unless it is also given the `plain` method of a paper."""

    def __init__(
        self,
        method: Method,
        parameters: Iterable[Parameter],
        rate: Setting,
        common: Common,
        plain: Method | None = None,
    ) -> None:
        size = IGNORE if common.use_mean_gradient and common.minibatch_size is None else common.minibatch_size
        if common.use_mean_gradient and isinstance(rate, Schedule):
            rate = for_mean_gradient(rate)
        self._clip_elements = common.gradient_clipping_with_truncation
        self._l1 = in_range(common.l1_regularization_weight, "l1_regularization_weight")
        self._l2 = in_range(common.l2_regularization_weight, "l2_regularization_weight")
        self._clip_at = in_range(
            common.gradient_clipping_threshold_per_sample, "gradient_clipping_threshold_per_sample"
        )
        self._was_made_plain = self._is_plain = plain is not None
        self._cntk_method = _Scheduled.of(method, size, common.epoch_size)
        self._plain_method = _Scheduled.of(plain or method, size, common.epoch_size)
        self._noise = as_schedule(common.gaussian_noise_injection_std_dev)
        in_range(min(self._noise.values), "gaussian_noise_injection_std_dev")
        # Compiled programs read these arrays, so a new rate compiles nothing.
        self._settings, self._count = np.zeros(8), Store.filled((), np.float64)
        self._sums_flag = np.zeros(())
        # The seed is spread out, or a learner would draw now what the previous one draws at its next step.
        first_step = next_seed() * 0x9E3779B1 % _NOISE_STEPS if any(self._noise.values) else 0
        self._noise_step = Store.filled((), INDEX, first_step)
        self._states: dict[Parameter, list[Store]] = {}
        self._multipliers: dict[Parameter, float] = {}
        """Factors on the rate, for single parameters."""
        self._unregularized: set[Variable] = set()
        super().__init__(parameters, rate, size, common.epoch_size)

    @property
    def _method(self) -> _Scheduled:
        return self._plain_method if self._is_plain else self._cntk_method

    @property
    def _rule(self) -> Rule:
        return self._method.rule

    def _can_continue_cntk_run(self) -> bool:
        if self.is_compatible_mode():
            return True
        return self._rule.is_linear and self._plain_method == self._cntk_method

    def _can_continue_plain_run(self) -> bool:
        return self._rule.is_linear

    def _adapt_to(self, loss: Variable) -> None:
        self._unregularized |= batch_norm_parameters(loss, only_unregularized=True)

    def _reset_state(self) -> None:
        self._count.write(0)
        for states in self._states.values():
            for state in states:
                state.write(0)

    def _refresh(self) -> None:
        super()._refresh()
        schedules = self._rate, self._method.momentum, self._method.variance_momentum, self._noise
        rate, momentum, variance_momentum, noise = map(self._now, schedules)
        sizes = [schedule.minibatch_size for schedule in schedules]
        self._settings[:] = [rate, momentum, variance_momentum, noise if rate else 0, *sizes]
        if not self._has_stopped and not self._rule.is_linear:
            # While the rate is 0 the parameters stand still, but the averages of the gradients do not depend on it.
            self._is_active = True
        self._sums_flag[...] = self._rate_is_for_sums
        self._varies = any(len(schedule.values) > 1 for schedule in schedules)

    def _reported_schedules(self) -> dict[str, Schedule]:
        has_momentum = self._rule == Momentum(looks_ahead=False)
        return super()._reported_schedules() | ({"Momentum": self._method.momentum} if has_momentum else {})

    def _states_of(self, parameter: Parameter) -> list[Store]:
        """Made on first use, because a parameter's shape may be settled after its learner is made."""
        if parameter not in self._states:
            like = store_of(parameter)
            self._states[parameter] = [Store.filled(like.shape, like.dtype) for _ in range(self._rule.states)]
        return self._states[parameter]

    def _skips_zeros(self, parameter: Parameter) -> bool:
        decays = (self._l1 or self._l2) and parameter not in self._unregularized
        return self._rule.skips_zeros and not decays and not any(self._noise.values)

    def _build_update(self, context: Lowering, gradients: Sequence[Value], samples: Value, touched: Touched) -> None:
        read = context.array_input
        # A linear rule may keep the sums and divide its rate, which spares a multiplication for each element.
        takes_mean = self.is_compatible_mode() or (self._is_plain and not self._rule.is_linear)
        weight = samples.full(1) if takes_mean else samples
        shared, noise = self._settings_for(context, samples, weight)
        changes = [(self._count, shared.count)] if self._rule.counts else []
        if has_noise := any(self._noise.values):
            changes.append((self._noise_step, (read(self._noise_step) + 1).map("and", _NOISE_STEPS - 1)))
        if takes_mean:
            gradients = [scaled(gradient, 1 / samples) for gradient in gradients]
        gradients = self._clipped(gradients, weight)
        for number, (parameter, gradient) in enumerate(zip(self._parameters, gradients, strict=True)):
            old, arrays = read(store_of(parameter)), self._states_of(parameter)
            is_regularized, multiplier = parameter not in self._unregularized, self._multipliers.get(parameter, 1)
            now = shared if multiplier == 1 else replace(shared, rate=shared.rate * multiplier)
            if self._l2 and is_regularized:
                gradient += scaled(old, weight * self._l2)
            if rows := touched.get(parameter):
                step, _ = self._rule.step(gradient, [rows.of(read(array)) for array in arrays], now)
                amounts = zip([*arrays, store_of(parameter)], [*self._rule.increments(gradient), -step], strict=True)
                changes += [(array, rows.added_to(read(array), amount)) for array, amount in amounts]
                continue
            step, states = self._rule.step(gradient, [read(array) for array in arrays], now)
            new = old - step
            if has_noise:
                new += scaled(random.normal(random.random_key(number, read(self._noise_step)), new.type), noise)
            if self._l1 and is_regularized:
                new -= within(new, (now.rate * weight * self._l1).cast(new.dtype))
            changes += [*zip(arrays, states, strict=True), (store_of(parameter), new)]
        context.updates.update((context.position_of(array), value) for array, value in changes)

    def _settings_for(self, context: Lowering, samples: Value, weight: Value) -> tuple[Settings, Value]:
        """The rule's scalars and the size of the noise. Each gradient is `weight` times the mean one."""
        read = context.array_input
        settings = [read(self._settings).slice(0, n, n + 1).reshape(()) for n in range(len(self._settings))]
        rate, momentum, variance_momentum, noise = settings[:4]
        shares = [size.select(samples / size, 1) for size in settings[4:7]]
        momentum, variance_momentum = momentum.map("pow", shares[1]), variance_momentum.map("pow", shares[2])
        count = self._rule.advance(read(self._count), weight if self._is_plain else samples, variance_momentum)
        rate = rate * shares[0] / weight
        if self._is_plain and self._rule.growth != 1 and not self.is_compatible_mode():
            # A later rate that states its unit gives steps of the size that it would give with summed gradients.
            rate = read(self._sums_flag).select(rate * samples.map("pow", self._rule.growth - 1), rate)
        return Settings(rate, momentum, variance_momentum, self._method.unit_gain, count), noise

    def _clipped(self, gradients: Sequence[Value], weight: Value) -> Sequence[Value]:
        if self._clip_at == math.inf:
            return gradients
        limit = weight * self._clip_at
        if self._clip_elements:
            return [within(gradient, limit.cast(gradient.dtype)) for gradient in gradients]
        return [within_norm([gradient], limit)[0] for gradient in gradients]

    def _saved_state(self) -> dict[str, Any]:
        return {
            "noise_injection_seed": int(self._noise_step.read()),
            "smoothed_gradients": [_joined(self._states_of(x), store_of(x)) for x in self._parameters],
            **({"smoothed_count": float(self._count.read())} if self._rule.counts else {}),
        }

    def _restored_arrays(self, checkpoint: Mapping[str, Any]) -> Iterator[tuple[Store, Any]]:
        saved, rule = checkpoint["smoothed_gradients"], self._rule
        if len(saved) != len(self._parameters):
            raise DataError(f"the saved learner has {len(saved)} parameters, and this one has {len(self._parameters)}")
        for parameter, joined in zip(self._parameters, saved, strict=True):
            size, flat = store_of(parameter).size, np.asarray(joined, parameter.dtype).reshape(-1)
            if flat.size not in (rule.states * size or 1, (rule.states + rule.spare_states) * size):
                raise DataError(
                    f"the saved learner keeps {flat.size} numbers for {parameter!r},"
                    f" and this one keeps {rule.states * size}",
                    notes=[f"it is {origin(parameter)}"],
                    hint="Use the same kind of learner, with the same parameters in the same order.",
                )
            for n, state in enumerate(self._states_of(parameter)):
                yield state, flat[n * size : (n + 1) * size].reshape(state.shape)
        yield self._noise_step, int(checkpoint.get("noise_injection_seed", 0)) % _NOISE_STEPS
        if rule.counts:
            yield self._count, float(checkpoint["smoothed_count"])


def batch_norm_parameters(root: Variable, only_unregularized: bool = False) -> set[Variable]:
    """The scales and biases of the batch normalisations under `root`."""
    return {
        source_of(operand)
        for x in postorder([root], sources)
        if isinstance(operation := operation_behind(x), BatchNormalization)
        if operation.disable_regularization or not only_unregularized
        for operand in operands_of(x)[1:3]
    }


def _joined(states: list[Store], parameter: Store) -> Array:
    """A parameter's states as CNTK shapes them: none as a scalar, and several as one matrix."""
    if len(states) < 2:
        return states[0].read().copy() if states else np.zeros((), parameter.dtype)
    return np.stack([x.read() for x in states]).reshape(-1, parameter.shape[-1] if parameter.shape else 1)
