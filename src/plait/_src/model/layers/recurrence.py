"""Layers that run a step function along a sequence."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait._src.base.cell_order import warn_if_swapped
from plait._src.base.errors import ArgumentError, entry_point
from plait._src.engine.ir.traversal import components, is_cycle, postorder
from plait._src.model.graph.describing import titled_with_blocks
from plait._src.model.graph.dialects import following_operands
from plait._src.model.graph.facts import node_of, number_of, operation_behind
from plait._src.model.graph.function import Function, LayerLike, TensorLike, apply, as_variable, as_variables
from plait._src.model.graph.node import Node, is_delay, sources
from plait._src.model.graph.parts import explain_wiring
from plait._src.model.graph.stored import new_literal
from plait._src.model.graph.variable import Variable
from plait._src.model.layers.constructors import OFF, ZERO, constructor
from plait._src.model.layers.wiring import as_layer, credited, define
from plait._src.model.ops import combine, element_max, element_select, placeholder, reconcile_dynamic_axes, sequence
from plait._src.model.ops.recurrent.stacks import OptimizedRNNStack
from plait._src.model.ops.sequence.delays import NestedRecurrence
from plait._src.model.ops.sequence.slicing import EndOrWhole


@entry_point
def ForwardDeclaration(name: str = "forward_declaration") -> Any:
    """A placeholder for a value that is defined later. Its method `resolve_to(value)` closes the cycle.

    The cycle must pass through `sequence.past_value` or `sequence.future_value`.

    Example:
        >>> x, later = P.sequence.input_variable(1), P.layers.ForwardDeclaration()
        >>> total = x + P.sequence.past_value(later)
        >>> later.resolve_to(total)
        >>> total.eval([[[1], [2], [3]]])[0].tolist()
        [[1.0], [3.0], [6.0]]
    """
    declared = placeholder(name=name)
    declared.resolve_to = functools.partial(_resolve, declared)  # type: ignore[attr-defined]
    return declared


@entry_point
def _resolve(declared: Variable, value: Any) -> None:
    combine([value]).replace_placeholders({declared: value})


def as_initial_state(state: Any) -> Variable:
    """A number fills a state of any shape."""
    if state is None or np.isscalar(state):
        return new_literal(state or 0, None, shape=1, may_meet_integers=True)
    if isinstance(state, Variable | Function):
        return as_variable(state)
    return new_literal(state, None, may_meet_integers=True)


def close_cycle(
    layer: str, step: Callable[..., Sequence[Variable]], initial: Sequence[Any], time_step: int
) -> tuple[Variable, ...]:
    """Feed the last outputs of `step` back to it, one for each initial state. Returns all its outputs."""
    declared = [placeholder(name="state") for _ in initial]
    previous = [
        credited(layer, sequence.delay(state, first, time_step)) for state, first in zip(declared, initial, strict=True)
    ]
    results = step(*previous)
    # With `previous`, the graph holds every placeholder, even that of a state which the step never reads.
    combine([*results, *previous]).replace_placeholders(dict(zip(declared, results[-len(declared) :], strict=True)))
    return tuple(results)


class _Step:
    """A checked step function, (*states, x) -> states."""

    def __init__(self, layer: str, function: Any) -> None:
        self._layer, self._function = layer, as_layer(function, f"the step function of {layer}")
        names, returned = [x.name or "?" for x in self._function.signature], len(self._function.outputs)
        self.state_count = len(names) - 1
        if returned != self.state_count:
            error = ArgumentError(
                f"the step function of {layer} takes ({', '.join(names)}) and returns {_count(returned, 'value')}",
                hint="A step takes its states and then the input, and returns every new state: (h, c, x) -> (h, c).",
            )
            raise explain_wiring(error, self._function)
        if not isinstance(function, Function):
            warn_if_swapped(layer, names, state_is_first=True)

    def initial_states(self, given: Any) -> list[Variable]:
        listed = given if isinstance(given, tuple) else (given,)
        states = [
            state
            for each in listed
            for state in (each.outputs if isinstance(each, Function) else [as_initial_state(each)])
        ]
        if len(states) not in (1, self.state_count):
            raise ArgumentError(
                f"{self._layer} got {len(states)} initial states, "
                f"and its step function has {_count(self.state_count, 'state')}",
                hint="Give one value for all states, or a tuple with one for each.",
            )
        return states * (self.state_count // len(states))

    def _inner_recurrence(self) -> Node | None:
        """One that only reads values from outside, such as an encoder's, is no part of the step."""
        arguments = set(self._function.signature)

        def within_step(x: Variable) -> Sequence[Variable]:
            return () if x in arguments else sources(x)

        varying = set(arguments)
        for members in components(self._function.outputs, within_step):
            if any(x in varying for member in members for x in within_step(member)):
                if is_cycle(members, within_step) or isinstance(operation_behind(members[0]), OptimizedRNNStack):
                    return node_of(next(filter(is_delay, members), members[0]))
                varying.update(members)
        return None

    def run(self, initial: Sequence[Any], x: Variable, go_backwards: bool, full_state: bool) -> tuple[Variable, ...]:
        if (inner := self._inner_recurrence()) is not None:
            with following_operands():
                x = apply(NestedRecurrence(self._layer, f"{titled_with_blocks(inner)} at {inner.location}"), x).output

        def step(*previous: Any) -> list[Variable]:
            # A state that ignores the input, such as a counter, would have no sequence to run along.
            return [
                state if x in postorder([state], sources) else reconcile_dynamic_axes(state, x).output
                for state in self._function(*previous, x).outputs
            ]

        states = close_cycle(self._layer, step, initial, -1 if go_backwards else 1)
        return states if full_state else states[:1]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


@constructor
def Recurrence(
    step_function: LayerLike,
    go_backwards: bool = OFF,
    initial_state: TensorLike | tuple[TensorLike, ...] | None = ZERO,
    return_full_state: bool = False,
    name: str = "",
) -> Function:
    """A layer that runs a step along a sequence, and gives the state at every frame.

    The step takes `(state, x)`, the state first, and returns the new state. With several states it takes `(*states, x)`
    and returns them all, as in `(h, c, x) -> (h, c)`. The states' shapes are inferred, and the parameters are the
    step's.

    `default_options` can set `go_backwards` and `initial_state`.

    Args:
        step_function: A cell such as `LSTM(n)`, or a Python function, which is called once to build a graph. It may use
            layers, and values from outside.
        go_backwards: Run from the last frame to the first. The output stays in the input's order.
        initial_state: The state before the first step: a number, an array, a parameter, or a value for each sequence.
            One serves all states, and a tuple has one for each.
        return_full_state: Give an output for every state, and not only for the first.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> x = P.sequence.input_variable(1)
        >>> fading = P.layers.Recurrence(lambda state, x: 0.5 * state + x)(x)
        >>> fading.eval([[[8], [0], [1]]])[0].tolist()
        [[8.0], [4.0], [3.0]]
        >>> P.layers.Recurrence(P.layers.LSTM(16), go_backwards=True)(x).shape
        (16,)
    """
    step = _Step("Recurrence", step_function)
    initial = step.initial_states(initial_state)
    return define(lambda x: combine(step.run(initial, x, go_backwards, return_full_state)), ["x"], name)


@constructor
def RecurrenceFrom(
    step_function: LayerLike, go_backwards: bool = OFF, return_full_state: bool = False, name: str = ""
) -> Function:
    """A layer of `(*initial_states, x)` that runs a step along the sequence `x`, and gives the state at every frame.

    It is `Recurrence` with the initial states as arguments, such as an encoder's final ones. The step takes
    `(state, x)`, the state first, and returns the new state. With several states it takes `(*states, x)` and returns
    them all, as in `(h, c, x) -> (h, c)`.

    `default_options` can set `go_backwards`.

    Args:
        step_function: A cell such as `LSTM(n)`, or a Python function, which is called once to build a graph. It may use
            layers, and values from outside.
        go_backwards: Run from the last frame to the first. The output stays in the input's order.
        return_full_state: Give an output for every state, and not only for the first.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> start, x = P.input_variable(1), P.sequence.input_variable(1)
        >>> total = P.layers.RecurrenceFrom(lambda state, x: state + x)(start, x)
        >>> total.eval({start: [[100]], x: [[[1], [2]]]})[0].tolist()
        [[101.0], [103.0]]
    """
    step = _Step("RecurrenceFrom", step_function)
    names = ["h", "c", *(f"state_{n}" for n in range(3, step.state_count + 1))][: step.state_count]
    return define(
        lambda *values: combine(step.run(values[:-1], values[-1], go_backwards, return_full_state)), [*names, "x"], name
    )


@constructor
def Fold(
    folder_function: LayerLike,
    go_backwards: bool = OFF,
    initial_state: TensorLike | tuple[TensorLike, ...] | None = ZERO,
    return_full_state: bool = False,
    name: str = "",
) -> Function:
    """A layer that runs a step along a sequence, and gives only the final state: one value for each sequence.

    The step takes `(state, x)`, the state first, and returns the new state. With several states it takes `(*states, x)`
    and returns them all, as in `(h, c, x) -> (h, c)`. An empty sequence gives the initial state.

    `default_options` can set `go_backwards` and `initial_state`.

    Args:
        folder_function: The step. A cell such as `LSTM(n)`, or a Python function, which is called once to build a
            graph. It may use layers, and values from outside.
        go_backwards: Run from the last frame to the first, where the final state then is.
        initial_state: The state before the first step: a number, an array, a parameter, or a value for each sequence.
            One serves all states, and a tuple has one for each.
        return_full_state: Give an output for every state, and not only for the first.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> number = P.layers.Fold(lambda state, x: 10 * state + x)(P.sequence.input_variable(1))
        >>> number.eval([[[1], [2], [3]], [[7]]]).tolist()
        [[123.0], [7.0]]
    """
    step = _Step("Fold", folder_function)
    initial = step.initial_states(initial_state)
    final = sequence.first if go_backwards else sequence.last

    def result_of(state: Variable, start: Variable) -> Function:
        last = credited("Fold", final(state))
        if number_of(start) == 0:  # That is what `final` gives for an empty sequence.
            return last
        with following_operands():
            has_frames = final(reconcile_dynamic_axes(1, state))
            nearest = EndOrWhole(0, 1) if go_backwards else EndOrWhole(-1, 0)
            return element_select(has_frames, last, apply(nearest, start))

    def fold(x: Variable) -> Function:
        states = step.run(initial, x, go_backwards, return_full_state)
        return combine([result_of(state, start) for state, start in zip(states, initial, strict=False)])

    return define(fold, ["x"], name)


@constructor
def UnfoldFrom(
    generator_function: LayerLike, until_predicate: LayerLike | None = None, length_increase: float = 1, name: str = ""
) -> Function:
    """A layer of `(initial_state, dynamic_axes_like)` that generates a sequence from a state.

    `dynamic_axes_like` is any sequence, of which only the length counts. The first frame is the first step's output,
    and not the initial state. A `Recurrence` inside the generator runs along the generated sequence.

    Args:
        generator_function: Takes the state, and returns the new state, which is also the output, or (output, new
            state). If it takes several states, the layer takes that many initial ones.
        until_predicate: A function of an output. A sequence ends with the first output for which it gives 1, and the
            loop stops as soon as every sequence has ended.
        length_increase: A sequence is at most this many times as long as the one in `dynamic_axes_like`, rounded up.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> like = P.sequence.input_variable(1)
        >>> doubling = P.layers.UnfoldFrom(lambda state: 2 * state, lambda state: P.greater(state, 10))
        >>> [each.tolist() for each in doubling(P.constant(1), like).eval([np.zeros((2, 1)), np.zeros((9, 1))])]
        [[2.0, 4.0], [2.0, 4.0, 8.0, 16.0]]
    """
    generate = as_layer(generator_function, "the generator function of UnfoldFrom")
    until = None if until_predicate is None else as_layer(until_predicate, "until_predicate of UnfoldFrom")
    count, returned = len(generate.signature), len(generate.outputs)
    if not count or returned - count not in (0, 1):
        raise ArgumentError(
            f"the generator function of UnfoldFrom takes {_count(count, 'state')} "
            f"and returns {_count(returned, 'value')}",
            hint="Return the new states, after the output if that is not the first of them.",
        )
    if length_increase <= 0:
        raise ArgumentError(f"length_increase of UnfoldFrom must be positive, not {length_increase}")

    def unfold(*values: Variable) -> Any:
        frames: Any = values[-1]
        if length_increase != 1:
            frames = credited("UnfoldFrom", sequence.where(sequence.broadcast_as(length_increase, frames)))

        def step(*previous: Any) -> tuple[Variable, ...]:
            return as_variables([reconcile_dynamic_axes(each, frames) for each in generate(*previous).outputs])

        output = close_cycle("UnfoldFrom", step, values[:-1], 1)[0]
        if until is None:
            return output
        # CNTK can load this form, and the compiler finds in it where the loop may stop.
        has_ended = Recurrence(element_max, False, 0)(sequence.past_value(until(output)))
        return credited("UnfoldFrom", sequence.gather(output, 1 - has_ended, name="valid_output"))

    states = ["initial_state", *(f"initial_state_{n}" for n in range(2, count + 1))]
    return define(unfold, [*states, "dynamic_axes_like"], name)
