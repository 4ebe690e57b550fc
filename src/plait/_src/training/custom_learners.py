"""Learners that users write: as a graph, which joins the compiled step, or as a Python method, which follows it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, DataError, GraphError, entry_point
from plait._src.base.memos import cached_property
from plait._src.engine.backends.stores import Store
from plait._src.engine.ir.primitives.sources import Input
from plait._src.engine.ir.rewrite import Copier
from plait._src.engine.ir.types import Array
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.views import NDArrayView
from plait._src.model.graph.describing import origin
from plait._src.model.graph.editing import make_changeable
from plait._src.model.graph.evaluation import leaves_of
from plait._src.model.graph.facts import nodes_behind, store_of
from plait._src.model.graph.function import Function, as_variables
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import source_of
from plait._src.model.graph.stored import Constant, Parameter, Stored
from plait._src.model.graph.variable import Variable
from plait._src.training.learner import Learner, as_parameters
from plait._src.training.rules import scaled
from plait._src.training.schedules import Setting
from plait._src.training.touched_rows import Touched

_STATE_KEY = "plait_assigned_values"


class _GraphLearner(Learner):
    def __init__(
        self, parameters: Sequence[Parameter], gradients: Sequence[Constant], update: Any, is_plain: bool
    ) -> None:
        super().__init__(parameters, 1)
        self._was_made_plain = self._is_plain = is_plain
        listed = update if isinstance(update, list | tuple) else [update]
        if not all(isinstance(x, Function | Variable) for x in listed):
            raise ArgumentError(
                f"the update function must return its assignments, and returned {update!r}",
                hint="End it with: return combine([assign(p, ...), ...])",
            )
        self._gradients, self._outputs = gradients, as_variables(listed)
        if inputs := [x for x in leaves_of(self._outputs) if not isinstance(x, Stored)]:
            raise GraphError(f"an update gets no data, and this one reads {origin(inputs[0])}")
        nodes = nodes_behind(self._outputs)
        targets = dict.fromkeys(source_of(node.inputs[n]) for node in nodes for n in node.operation.assigns)
        if not targets:
            raise GraphError("the update function assigns nothing", hint="Change a parameter with assign(p, ...).")
        self._states = [store_of(x) for x in targets if isinstance(x, Stored) and x not in parameters]

    def _build_update(self, context: Lowering, gradients: Sequence[Value], samples: Value, touched: Touched) -> None:
        if self._is_plain:
            gradients = [scaled(gradient, 1 / samples) for gradient in gradients]
        own = Lowering(self._outputs, {}, training=False)
        program = own.build.finish([], own.updates)
        given = {id(store_of(stand_in)): value for stand_in, value in zip(self._gradients, gradients, strict=True)}

        def connect(copier: Copier, number: int) -> Value | None:
            if not isinstance(primitive := program[number].primitive, Input):
                return None
            array = own.arrays[primitive.position]
            return given.get(id(array)) or context.array_input(array)

        for position, value in Copier(program, context.build).run(connect).updates.items():
            context.updates[context.position_of(own.arrays[position])] = value

    def _saved_state(self) -> dict[str, Any]:
        return super()._saved_state() | {_STATE_KEY: [state.read().copy() for state in self._states]}

    def _restored_arrays(self, checkpoint: Mapping[str, Any]) -> Iterator[tuple[Store, Any]]:
        # CNTK saves none.
        saved = [np.asarray(value, float) for value in checkpoint.get(_STATE_KEY, map(Store.read, self._states))]
        theirs, ours = ([array.shape for array in arrays] for arrays in (saved, self._states))
        if theirs != ours:
            raise DataError(f"the saved learner keeps values of shapes {theirs}, and this one {ours}")
        return zip(self._states, saved, strict=True)


@entry_point
def universal(update_func: Callable[[Any, Any], Any], parameters: Iterable[Parameter]) -> Learner:
    """A learner whose rule you write as a graph, which is compiled into the training step.

    Its rate is whatever the graph computes with, so `reset_learning_rate` does not scale it.

    Args:
        update_func: Called once, with the parameters and a variable for the gradient of the mean loss for each. It
            returns its `assign` operations, in a list or joined by `combine`. Constants that it assigns are its state,
            and go into checkpoints.
        parameters: What to update, usually `model.parameters`.

    Example:
        >>> def descend(parameters, gradients):
        ...     return [P.assign(p, p - 0.5 * g) for p, g in zip(parameters, gradients)]
        >>> w = P.parameter(2, init=0)
        >>> P.universal(descend, [w]).update({w: [2, -4]}, 2)
        True
        >>> w.value.tolist()
        [-0.5, 1.0]
    """
    return graph_learner(update_func, parameters, is_plain=True)


def graph_learner(update_func: Callable[[Any, Any], Any], parameters: Iterable[Parameter], is_plain: bool) -> Learner:
    listed = as_parameters(parameters)
    try:
        inspect.signature(update_func).bind(None, None)
    except TypeError:
        raise ArgumentError("the update function must take two arguments: parameters and gradients") from None
    gradients = [Constant(np.zeros(store_of(x).shape, x.dtype), dtype=x.dtype, name="gradient") for x in listed]
    for gradient in gradients:
        make_changeable(gradient)
    return _GraphLearner(listed, gradients, update_func(listed, gradients), is_plain)


class _Parameters(tuple[Parameter, ...]):
    """CNTK has `parameters` as a method on user learners and as a property on all others, so both work."""

    def __call__(self) -> tuple[Parameter, ...]:
        return self


class _Gradient(np.ndarray[Any, Any]):
    """CNTK passes a view even when asked for an array, so existing learners convert their gradients."""

    def asarray(self) -> Array:
        return self.view(np.ndarray)


class UserLearner(Learner):
    """The base of a learner written in Python. A trainer calls its `update` after each compiled step.

    Override `create_checkpoint` and `restore_from_checkpoint` too if it has state of its own. A rule that can be
    written as a graph runs faster with `universal`.

    Args:
        parameters: What to update, usually `model.parameters`.
        lr_schedule: A number, a list or a schedule, whose present value `learning_rate()` returns.
        as_numpy: Whether `update` gets the gradients as NumPy arrays, and not as `NDArrayView` objects.

    Example:
        >>> class SignDescent(P.UserLearner):
        ...     def update(self, gradient_values, training_sample_count, sweep_end):
        ...         for p, g in gradient_values.items():
        ...             p.value = p.value - self.learning_rate() * np.sign(g)
        >>> x, w = P.input_variable(1), P.parameter(1, init=0)
        >>> _ = P.Trainer(None, P.squared_error(w, x), SignDescent([w], 0.5)).train_minibatch({x: [[7]]})
        >>> w.value.tolist()
        [0.5]
    """

    @entry_point
    def __init__(self, parameters: Iterable[Parameter], lr_schedule: Setting, as_numpy: bool = True) -> None:
        super().__init__(parameters, lr_schedule)
        self.as_numpy = as_numpy

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """The parameters that this learner updates."""
        return _Parameters(self._parameters)

    def update(  # type: ignore[override]
        self, gradient_values: Mapping[Parameter, Any], training_sample_count: int, sweep_end: bool
    ) -> bool:
        """Override this to change the parameters. Return False to stop training; None counts as True.

        Args:
            gradient_values: For each parameter, its gradient summed over the minibatch, as an array or a view.
            training_sample_count: The number of samples in that sum.
            sweep_end: Whether the minibatch ends a sweep over the data.
        """
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def _can_continue_plain_run(self) -> bool:
        return True

    def _refresh(self) -> None:
        self._is_active, self._has_stopped, self._varies = True, False, False

    def _reported_schedules(self) -> dict[str, Any]:
        return {}

    def _prepare_restore(self, checkpoint: Mapping[str, Any]) -> Callable[[], None]:
        # CNTK saves nothing for a user learner, and a subclass may save only its own entries.
        return super()._prepare_restore(self._base_checkpoint() | dict(checkpoint))

    _base_checkpoint = Learner.create_checkpoint

    def _take(self, gradients: Iterable[Array], samples: int, is_sweep_end: bool) -> bool:
        values = {}
        for parameter, rows in zip(self._parameters, gradients, strict=False):
            gradient = rows.reshape(parameter.shape)
            values[parameter] = gradient.view(_Gradient) if self.as_numpy else NDArrayView.from_dense(gradient)
        answer: Any = self.update(values, samples, is_sweep_end)
        return answer is None or bool(answer)
