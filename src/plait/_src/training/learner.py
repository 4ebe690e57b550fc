"""`Learner`: what all learners share, which is their parameters, their rate and their counts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from plait._src.base.errors import ArgumentError, DataError, PlaitError, ShapeError, entry_point
from plait._src.base.interrupts import holding_signals
from plait._src.base.location import Location, user_location, warn_at_user_line
from plait._src.engine.backends.stores import Store
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.types import Array
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.executable import Executable
from plait._src.engine.runtime.foreign import dense_array
from plait._src.engine.runtime.program_cache import ProgramCache, outdate_programs
from plait._src.model.graph.describing import origin
from plait._src.model.graph.facts import store_of
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.stored import Parameter
from plait._src.model.graph.variable import Variable
from plait._src.training.schedules import IGNORE, Schedule, Setting, as_count, as_schedule, states_unit
from plait._src.training.touched_rows import Touched

MINIBATCH_SIZE_KEY = "MinibatchSize"
_RATE_KEY = "learnig_rate_schedule"  # CNTK's files spell it so.
_PLAIN_KEY = "plait_plain_rate"
"""Only a plain learner saves this. It is false if its rate is for sums."""

Seen: TypeAlias = tuple[int, int, int]
"""Numbers of samples, sweeps and minibatches. They are one value, so that no interrupt can come between them."""


@dataclass(frozen=True)
class _SoleUpdate:
    """A program for a learner's update alone, and the arrays that it reads."""

    run: Executable
    arrays: list[Any]
    gradients: list[Array]
    samples: Array


class Learner:
    """Updates parameters from their gradients. A `Trainer` compiles its update into each step.

    Make one with `sgd`, `adam` or their like, and one of your own with `universal` or `UserLearner`. This base class
    has no rule. It holds the `parameters`, the learning `rate`, the `minibatch_size` that the rate is meant for, and
    the `epoch_size` after which a list of rates advances.
    """

    _MINIBATCH_SIZE = MINIBATCH_SIZE_KEY
    """Where CNTK's libraries look up the key for the options of its native learners."""
    _was_made_plain = False
    """Whether a function of `plait` made it from settings that state no unit."""
    _is_plain = False
    """Whether it follows the papers, and not CNTK. It does if it was made plain, until a checkpoint says otherwise."""

    def __init__(
        self,
        parameters: Iterable[Parameter],
        rate: Setting,
        minibatch_size: int | None = None,
        epoch_size: int | None = None,
    ) -> None:
        self._parameters, self._made_at = as_parameters(parameters), user_location()
        self._minibatch_size = None if minibatch_size is None else as_count(minibatch_size, "minibatch_size")
        self._rate, self._epoch_size = as_schedule(rate, minibatch_size, epoch_size), epoch_size
        self._seen: Seen = 0, 0, 0
        self._sole_update: ProgramCache[_SoleUpdate] = ProgramCache()
        self._refresh()

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The parameters that this learner updates."""
        return self._parameters

    @property
    def minibatch_size(self) -> int:
        """The number of samples that the learner's settings are meant for, or `IGNORE`. It can be assigned."""
        return self._minibatch_size or IGNORE

    @minibatch_size.setter
    def minibatch_size(self, size: int) -> None:
        self._minibatch_size = as_count(size, "minibatch_size")
        outdate_programs()

    def is_compatible_mode(self) -> bool:
        """Whether the learner was given `minibatch_size=IGNORE`, with which CNTK's rules see the gradient's mean."""
        return self._minibatch_size == IGNORE

    def total_number_of_samples_seen(self) -> int:
        """The samples in all minibatches so far, also those at a rate of 0."""
        return self._samples_seen

    def learning_rate(self) -> float:
        """The rate that the schedule gives for the next update, in the schedule's own unit.

        Example:
            >>> w = P.parameter(1)
            >>> learner = P.sgd([w], [0.5, 0.1], epoch_size=100)
            >>> learner.learning_rate(), learner.update({w: [0]}, 100), learner.learning_rate()
            (0.5, True, 0.1)
        """
        return self._now(self._rate)

    @entry_point
    def reset_learning_rate(self, learning_rate: Setting) -> None:
        """From now on follow `learning_rate`, a number, a list or a schedule, from its beginning.

        The rule and its averages stay as they are, and nothing is compiled again. A list advances by the learner's
        `epoch_size`. A schedule that states its unit keeps it.

        Example:
            >>> learner = P.adam([P.parameter(1)], 0.5)
            >>> learner.reset_learning_rate(learner.learning_rate() / 2)
            >>> learner.learning_rate()
            0.25
        """
        schedule = as_schedule(learning_rate, self._minibatch_size, self._epoch_size)
        with holding_signals():
            self._rate = schedule._starting_at(self._samples_seen, self._sweeps_seen)
            self._refresh()

    @entry_point
    def update(
        self, gradient_values: Mapping[Any, Any], training_sample_count: int, is_sweep_end: bool = False
    ) -> bool:
        """Take one step from gradients that you have computed. A `Trainer` needs no such call.

        Args:
            gradient_values: For each of the learner's parameters, its gradient summed over the samples.
            training_sample_count: The number of those samples, at least 1.
            is_sweep_end: Whether they end a sweep over the data, at which a list of rates may advance.

        Returns:
            False if the rate is 0 and will stay so.

        Example:
            >>> w = P.parameter(2, init=0)
            >>> P.sgd([w], 0.5).update({w: [4, -8]}, 4)
            True
            >>> w.value.tolist()
            [-0.5, 1.0]
        """
        if not (samples := as_count(training_sample_count, "training_sample_count")):
            raise ArgumentError("an update needs at least one sample")
        program = self._sole_update.get((), self._compile_sole_update)
        for parameter, array in zip(self._parameters, program.gradients, strict=True):
            array[...] = _gradient_for(parameter, gradient_values)
        program.samples[...], goes_on = samples, not self._has_stopped
        with holding_signals():
            if self._is_active:
                program.run(program.arrays, Geometry({}, {}))
            self._count_minibatch(samples, bool(is_sweep_end))
        return goes_on

    def _compile_sole_update(self) -> _SoleUpdate:
        context, samples = Lowering([], {}, training=True), np.zeros(())
        gradients = [np.zeros(store_of(parameter).shape, parameter.dtype) for parameter in self._parameters]
        with context.build.at(self._made_at):
            self._build_update(context, list(map(context.array_input, gradients)), context.array_input(samples), {})
        run = Executable(context.build.finish([], context.updates))
        return _SoleUpdate(run, context.arrays, gradients, samples)

    def create_checkpoint(self) -> dict[str, Any]:
        """A copy of the learner's counts, schedule of rates and averages, with the keys that CNTK's checkpoints have.

        It leaves out the parameters' values. `Trainer.save_checkpoint` saves both.

        Example:
            >>> learner = P.adam([P.parameter(1)], 0.5)
            >>> saved = learner.create_checkpoint()
            >>> learner.reset_learning_rate(0.1)
            >>> learner.restore_from_checkpoint(saved)
            >>> learner.learning_rate()
            0.5
        """
        mark = {_PLAIN_KEY: not self._rate_is_for_sums} if self._is_plain else {}
        return {
            "version": 3,
            "type": "Learner",
            "sample_count": self._samples_seen,
            "sweepCount": self._sweeps_seen,
            "minibatchCount": self._minibatches_seen,
            _RATE_KEY: {
                "version": 2,
                "type": "TrainingParameterSchedule",
                "epoch_size": self._rate.epoch_size,
                "ref_mb_size": self._rate.minibatch_size,
                "schedule": dict(zip(map(str, self._rate.ends), self._rate.values, strict=True)),
            },
            "noise_injection_seed": 0,
            "master_parameter_updated": False,
            **mark,
            **self._saved_state(),
        }

    @entry_point
    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        """Take over `checkpoint`, which `create_checkpoint` gave for the same kind of learner and like parameters.

        That includes the schedule of the learning rate. The momentum and all other settings stay as constructed.
        A state that was saved under CNTK's conventions goes on under them, with a warning where that matters.
        """
        restore = self._prepare_restore(checkpoint)
        with holding_signals():
            restore()

    def _prepare_restore(self, checkpoint: Mapping[str, Any]) -> Callable[[], None]:
        """Check a saved state, and return the function that takes it over, which cannot fail."""
        with well_formed("the learner's saved state"):
            counts = checkpoint["sample_count"], checkpoint.get("sweepCount", 0), checkpoint["minibatchCount"]
            samples, sweeps, minibatches = map(int, counts)
            rate, arrays = _saved_schedule(checkpoint[_RATE_KEY]), list(self._restored_arrays(checkpoint))
            is_plain = self._is_plain_after(checkpoint)
            if is_plain and checkpoint.get(_PLAIN_KEY, rate.minibatch_size == IGNORE):
                rate = replace(rate, is_minibatch_size_explicitly_specified=False)

        def restore() -> None:
            self._seen, self._rate = (samples, sweeps, minibatches), rate
            for store, value in arrays:
                store.write(value)
            was_plain, self._is_plain = self._is_plain, is_plain
            self._refresh()
            if is_plain != was_plain:
                outdate_programs()
            if was_plain and not is_plain:
                _warn_of_cntk_conventions(self._made_at)

        return restore

    def _is_plain_after(self, checkpoint: Mapping[str, Any]) -> bool:
        """A saved run goes on by its own conventions: they give its rate and its state their scale."""
        if _PLAIN_KEY not in checkpoint:
            return self._was_made_plain and self._can_continue_cntk_run()
        if not self._was_made_plain and not self._can_continue_plain_run():
            raise DataError(
                "the saved learner had a plain rate, on the mean gradient, and this one follows CNTK's conventions",
                notes=[f"it was made at {self._made_at}"],
                hint="Make it with the function in plait, from a rate that states no unit, and without minibatch_size.",
            )
        return self._was_made_plain

    @property
    def _rate_is_for_sums(self) -> bool:
        """Of a plain learner: whether its rate has been replaced by one that states its unit, as CNTK's rates do."""
        return states_unit(self._rate) and not self.is_compatible_mode()

    @property
    def _samples_seen(self) -> int:
        return self._seen[0]

    @property
    def _sweeps_seen(self) -> int:
        return self._seen[1]

    @property
    def _minibatches_seen(self) -> int:
        return self._seen[2]

    def _now(self, schedule: Schedule) -> float:
        samples, sweeps, _ = self._seen
        return schedule._at(samples, sweeps)

    def _count_minibatch(self, samples: int, is_sweep_end: bool) -> None:
        seen = self._seen
        self._seen = seen[0] + samples, seen[1] + is_sweep_end, seen[2] + 1
        if self._varies:
            self._refresh()

    # For subclasses

    def _adapt_to(self, loss: Variable) -> None:
        """Take note of what the network says about how its parameters are to be updated."""

    def _can_continue_cntk_run(self) -> bool:
        """Whether the papers' conventions would carry on a run that was saved under CNTK's."""
        return False

    def _can_continue_plain_run(self) -> bool:
        """Whether CNTK's conventions would carry on a run that was saved under the papers'."""
        return False

    def _reset_state(self) -> None:
        """Forget all past gradients."""

    def _refresh(self) -> None:
        """Bring what depends on the schedules up to date."""
        self._is_active = self._now(self._rate) != 0
        """Whether it takes the next minibatch's gradients."""
        self._has_stopped = not self._is_active and self._rate._is_zero_from(self._samples_seen, self._sweeps_seen)
        self._varies = len(self._rate.values) > 1

    def _reported_schedules(self) -> dict[str, Schedule]:
        return {"Learning rate": self._rate}

    def _skips_zeros(self, parameter: Parameter) -> bool:
        """Whether it can update some rows of a parameter alone, when the others have no gradient."""
        return False

    def _build_update(self, context: Lowering, gradients: Sequence[Value], samples: Value, touched: Touched) -> None:
        """Add the update to a program, by filling in `context.updates`. The `touched` get only some rows' gradients."""
        raise NotImplementedError

    def _saved_state(self) -> dict[str, Any]:
        return {"smoothed_gradients": [np.zeros((), parameter.dtype) for parameter in self._parameters]}

    def _restored_arrays(self, checkpoint: Mapping[str, Any]) -> Iterable[tuple[Store, Any]]:
        """Each store of the state, and its saved value."""
        return ()


@contextmanager
def well_formed(what: str) -> Iterator[None]:
    """Report a missing key, or a value of the wrong type, as a fault of the data."""
    try:
        yield
    except PlaitError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as cause:
        problem = f"lacks the entry {cause}" if isinstance(cause, KeyError) else f"is malformed ({cause})"
        raise DataError(f"{what} {problem}") from None


def _warn_of_cntk_conventions(learner: Location) -> None:
    # Such a checkpoint does not say whether its state is of sums or of means, so the user must be told of the choice.
    message = (
        f"this checkpoint was saved under CNTK's conventions, so the learner made at {learner} goes on with them,"
        " as if cntk had made it. If the saved learner was given minibatch_size=IGNORE, this one must be too"
    )
    warn_at_user_line(message)


def _saved_schedule(saved: Mapping[str, Any]) -> Schedule:
    ends, values = zip(*sorted((int(end), float(value)) for end, value in saved["schedule"].items()), strict=True)
    # Version 1 has a unit, 0 for a sample and 1 for a minibatch, in place of the size.
    size = int(saved["ref_mb_size"]) if "ref_mb_size" in saved else 1 - int(saved["unit"])
    return Schedule(values, ends, int(saved["epoch_size"]), size, True)


def _gradient_for(parameter: Parameter, gradients: Mapping[Any, Any]) -> Array:
    if (given := gradients.get(parameter)) is None:
        raise DataError(f"no gradient was given for {parameter!r}", notes=[f"it is {origin(parameter)}"])
    gradient = dense_array(given.asarray() if hasattr(given, "asarray") else given)
    if gradient.squeeze().shape != tuple(size for size in store_of(parameter).shape if size != 1):
        raise ShapeError(
            f"the gradient for {parameter!r} has shape {gradient.shape}", notes=[f"it is {origin(parameter)}"]
        )
    return gradient.reshape(parameter.shape)


def as_parameters(parameters: Iterable[Parameter]) -> tuple[Parameter, ...]:
    if not isinstance(parameters, Parameter) and hasattr(parameters, "parameters"):
        raise ArgumentError("a learner takes a list of parameters, and got a model", hint="Pass its `parameters`.")
    given: Any = parameters
    listed = tuple(given) if isinstance(given, Iterable) and not isinstance(given, Variable) else (given,)
    if not listed:
        raise ArgumentError(
            "a learner needs at least one parameter, and got none",
            hint="Pass the `parameters` of the whole model. A frozen clone has none: they have become constants.",
        )
    if strangers := [x for x in listed if not isinstance(x, Parameter)]:
        raise ArgumentError(f"a learner updates parameters, and {strangers[0]!r} is not one")
    if len(set(listed)) != len(listed):
        twice = next(x for n, x in enumerate(listed) if x in listed[:n])
        raise ArgumentError(f"a learner was given {twice!r} twice", notes=[f"it is {origin(twice)}"])
    return listed
