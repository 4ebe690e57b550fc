"""A network as an ordinary graph over whole utterances.

Each step has a sequence axis of its own, which ticks at just the times that are needed. Where its hull cannot say
that it is computable, a mask of zeros and ones goes along with it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from plait._src.engine.ir.retiming import Pace, Ticks
from plait._src.engine.ir.types import FLOAT32
from plait._src.kaldi.building import Cycles, TestMode, Weights, chosen, filled, scaled, side_by_side, total
from plait._src.kaldi.descriptors import (
    Append,
    Const,
    Descriptor,
    Failover,
    IfDefined,
    Name,
    Offset,
    ReplaceIndex,
    Round,
    Switch,
    Window,
    offset,
)
from plait._src.kaldi.spans import Hull, Span, Spans, is_timeless, only_at, only_in_time
from plait._src.kaldi.steps import Step, groups_for
from plait._src.model import ops
from plait._src.model.graph.function import apply, as_variable
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.sequence.broadcasts import broadcast_as
from plait._src.model.ops.sequence.delays import delay
from plait._src.model.ops.sequence.retiming import Resample, Retime


class Framing(NamedTuple):
    """Outputs come at every `period`-th time. Input reaches `left` before the first and `right` after the last.

    If `is_padded`, the input brings those margins itself. Otherwise its first and last frames are repeated.
    """

    period: int
    left: int
    right: int
    is_padded: bool


class UtteranceGraph:
    """`mask` is 0 at the frames of `output` that are not computable, or None if there are none."""

    def __init__(self, steps: Mapping[str, Step], output: str, weights: Weights, framing: Framing) -> None:
        self._steps, self._weights, self._framing = only_in_time(steps, output), weights, framing
        groups, wanted = groups_for(self._steps, [output]), Span(0, framing.period, 0)
        self._spans = spans = Spans(groups, Hull(-framing.left, framing.right, True), output, wanted)
        self.inputs = {"input": ops.sequence.input_variable(steps["input"].dim, FLOAT32, name="input")}
        self._axes: dict[Ticks, Variable] = {}
        self._values: dict[str, Variable] = {}
        self._masks: dict[str, Variable] = {}
        self._cycles, self._output_name = Cycles(), output
        for group in groups:
            self._inside = {step.name for step in group.members if group.is_cycle}
            for step in group.members:
                self._make(step, None if step.name in spans.timeless else spans.needed[step.name])
        self.output = self._on(self._value(Name(output), wanted, 0), wanted)
        self.mask = self._mask(Name(output), wanted, 0)
        self._cycles.close([self.output] if self.mask is None else [self.output, self.mask])

    def _make(self, step: Step, span: Span | None) -> None:
        name = step.name
        if step.arithmetic is None:
            declare = ops.input_variable if span is None else ops.sequence.input_variable
            given = self.inputs.setdefault(name, declare(step.dim, FLOAT32, name=name))
            self._values[name] = given if span is None else _resampled(given, self._ticks(span))
            return
        operands = [self._on(self._value(operand, span or only_at(0), 0), span) for operand in step.operands]
        value = step.arithmetic(operands, TestMode(self._weights, span and self._like(span)))
        self._keep(self._values, name, value)
        if "/" not in name and name != self._output_name:
            self._values[name] = ops.alias(self._values[name], name).output
        if span and not self._spans.hulls[name].is_exact:
            mask = _all_of([self._mask(operand, span, 0) for operand in step.operands])
            self._keep(self._masks, name, self._ones(span) if mask is None else mask)

    def _keep(self, made: dict[str, Variable], name: str, value: Variable) -> None:
        made[name] = self._cycles.define(made[name], value) if name in made else value

    def _recall(self, made: dict[str, Variable], name: str, dim: int) -> Variable:
        if name not in made:
            made[name] = self._cycles.declare(dim, self._like(self._spans.needed[name]))
        return made[name]

    # Axes

    def _ticks(self, span: Span) -> Ticks:
        (first, stride, beyond), (period, left, right, is_padded) = span, self._framing
        if period % stride == 0:  # Equal sets of times should share an axis.
            beyond -= (beyond - first) % stride
        return Ticks(first + left, stride, 1, beyond - right) if is_padded else Ticks(first, stride, period, beyond)

    def _like(self, span: Span) -> Variable:
        if (ticks := self._ticks(span)) not in self._axes:
            self._axes[ticks] = _resampled(self.inputs["input"], ticks)
        return self._axes[ticks]

    def _on(self, value: Variable, span: Span | None) -> Variable:
        return value if span is None or value.has_sequence_axis() else broadcast_as(value, self._like(span)).output

    def _ones(self, span: Span) -> Variable:
        return self._on(filled(1, 1), span)

    def _retimed(self, value: Variable, source: Span, span: Span, shift: int, holds: bool = True) -> Variable:
        """At each time of `span`, what a value on `source` is `shift` later."""
        if not value.has_sequence_axis():
            return value
        if self._ticks(source) == self._ticks(span) and shift % span.stride == 0:
            return as_variable(delay(value, time_step=-shift // span.stride))
        pace = Pace(span.stride, span.first + shift - source.first, source.stride, holds)
        return apply(Retime(pace), value, self._like(span)).output

    def _multiples(self, modulus: int, span: Span, shift: int) -> Variable:
        """1 at the times that are, `shift` later, a multiple of the modulus."""
        marks = span.shifted(shift).rounded(modulus)._replace(stride=modulus)
        return self._retimed(self._ones(marks), marks, span, shift, holds=False)

    # Descriptors, each at the times of `span` plus `shift`

    def _value(self, descriptor: Descriptor, span: Span, shift: int) -> Variable:
        """Where the descriptor is not computable, this is finite and meaningless."""
        match descriptor:
            case Const():
                return filled(descriptor.value, descriptor.dim)
            case Name(name=name):
                value = self._recall(self._values, name, self._steps[name].dim)
                return scaled(self._retimed(value, self._spans.needed.get(name, span), span, shift), descriptor.scale)
            case Window(name=name):
                source = self._spans.needed[name]
                frames = chosen(self._mask(Name(name), source, 0), self._value(Name(name), source, 0))
                return self._window_sums(frames, descriptor, source, span, shift)
            case IfDefined(of=part):
                value = self._value(part, span, shift)
                return value if self._is_zero_elsewhere(part) else chosen(self._mask(part, span, shift), value)
            case Offset() | Round() | ReplaceIndex():
                return self._moved(self._value, descriptor, span, shift)
        parts = [self._value(part, span, shift) for part in descriptor.parts]
        match descriptor:
            case Append():
                return side_by_side(parts)
            case Failover():
                return chosen(self._mask(descriptor.parts[0], span, shift), *parts)
            case Switch():
                return self._switched(parts, span, shift)
        return total(parts)

    def _mask(self, descriptor: Descriptor, span: Span, shift: int) -> Variable | None:
        """1 where the descriptor is computable. None if it is so throughout."""
        hull = self._spans.hull(descriptor)
        if hull.holds(span.shifted(shift)):
            return None
        if hull.is_exact:
            part = span.shifted(shift).within(hull)
            return self._retimed(self._ones(part), part, span, shift)
        match descriptor:
            case Name(name=name):
                return self._retimed(self._recall(self._masks, name, 1), self._spans.needed[name], span, shift)
            case Window(name=name):
                source = self._spans.needed[name]
                counts = self._window_sums(self._flags(Name(name), source, 0), descriptor, source, span, shift)
                return _all_of([ops.greater(counts, 0).output, self._multiples(descriptor.period, span, shift)])
            case Offset() | Round() | ReplaceIndex():
                return self._moved(self._flags, descriptor, span, shift)
            case Failover():
                return ops.element_max(*(self._flags(part, span, shift) for part in descriptor.parts)).output
            case Switch():
                return self._switched([self._flags(part, span, shift) for part in descriptor.parts], span, shift)
        return _all_of([self._mask(part, span, shift) for part in descriptor.parts])

    def _flags(self, descriptor: Descriptor, span: Span, shift: int) -> Variable:
        mask = self._mask(descriptor, span, shift)
        return self._ones(span) if mask is None else mask

    def _is_zero_elsewhere(self, descriptor: Descriptor) -> bool:
        """Whether it only reads an axis that ends where the step stops being computable."""
        while isinstance(descriptor, Offset):
            descriptor = descriptor.of
        spans = self._spans
        return isinstance(descriptor, Name) and (
            descriptor.name in spans.timeless or spans.hulls[descriptor.name].holds(spans.needed[descriptor.name])
        )

    def _moved(self, read: _Reader, move: Offset | Round | ReplaceIndex, span: Span, shift: int) -> Variable:
        if isinstance(move, Offset):
            return read(move.of, span, shift + move.t)
        if is_timeless(move.of, self._spans.timeless):
            return read(move.of, span, shift)
        if isinstance(move, ReplaceIndex):
            return apply(Retime(Pace(0, 0)), read(move.of, only_at(move.value), 0), self._like(span)).output
        if self._inside.isdisjoint(move.names()):
            source = span.shifted(shift).rounded(move.modulus)
            return self._retimed(read(move.of, source, 0), source, span, shift)
        # A recurrence stays on its axis, where rounding is a choice among delays.
        if span.stride % move.modulus == 0:
            return read(move.of, span, shift - (span.first + shift) % move.modulus)
        late = [n for n in range(move.modulus) if (shift - n) % span.stride == 0]
        options = {n: read(offset(move.of, -n), span, shift) for n in late}
        return self._switched([options.get(n, options[late[0]]) for n in range(move.modulus)], span, shift)

    def _switched(self, options: Sequence[Variable], span: Span, shift: int) -> Variable:
        value = options[0]
        for n, option in enumerate(options):
            if option is not options[0]:
                value = chosen(self._multiples(len(options), span, shift - n), option, value)
        return value

    def _window_sums(self, frames: Variable, window: Window, source: Span, span: Span, shift: int) -> Variable:
        stride = window.stride
        both = source.joined(span.shifted(shift).rounded(stride))._replace(stride=stride)
        frames = self._on(self._retimed(frames, source, both, 0), both)
        terms = _running_sums(frames, 0, window.right // stride + 1, -1) + _running_sums(
            frames, 1, window.left // stride, 1
        )
        return self._retimed(total(terms), both, span, shift)


_Reader = Callable[[Descriptor, Span, int], Variable]


def _resampled(x: Variable, ticks: Ticks) -> Variable:
    return x if ticks == Ticks(0, 1, 1, 0) else apply(Resample(ticks), x).output


def _all_of(masks: Sequence[Variable | None]) -> Variable | None:
    given = [mask for mask in masks if mask is not None]
    return as_variable(reduce(operator.mul, given)) if given else None


def _running_sums(x: Variable, nearest: int, count: int, direction: int) -> list[Variable]:
    """Terms that add up `count` frames, from `nearest` away onwards, in sums that double in length."""
    terms, length = [], 1
    while count:
        if count & length:
            terms.append(as_variable(delay(x, time_step=direction * nearest)))
            nearest, count = nearest + length, count - length
        if count:
            x, length = as_variable(x + delay(x, time_step=direction * length)), 2 * length
    return terms
