"""The times at which each step is computable and needed, for utterances of every length at once.

A time near the start is counted from the first output, and one near the end from the last.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from plait._src.base.errors import UnsupportedError
from plait._src.kaldi.computability import MOST_X_VALUES, check_recurrence, endless, in_required_order
from plait._src.kaldi.descriptors import (
    Const,
    Descriptor,
    Failover,
    IfDefined,
    Name,
    Offset,
    ReplaceIndex,
    Round,
    Several,
    Switch,
    SwitchOnX,
    Unary,
    Window,
    offset,
)
from plait._src.kaldi.steps import Group, Step, groups_for
from plait._src.model.ops.sequence.retiming import FARTHEST

IVECTOR = "ivector"
"""The input that has one row for each utterance."""


class Hull(NamedTuple):
    """An interval around the times at which something is computable. If `is_exact`, it is so at all of them."""

    first: float
    beyond: float
    is_exact: bool

    def holds(self, span: Span) -> bool:
        return self.is_exact and self.first <= span.first and span.beyond <= self.beyond


EVERYWHERE, ANYWHERE = Hull(-math.inf, math.inf, True), Hull(-math.inf, math.inf, False)


class Span(NamedTuple):
    """The times `first`, `first + stride`, ..., up to `beyond` after the last output."""

    first: int
    stride: int
    beyond: int

    def joined(self, other: Span) -> Span:
        stride = math.gcd(self.stride, other.stride, self.first - other.first)
        return Span(min(self.first, other.first), stride, max(self.beyond, other.beyond))

    def within(self, hull: Hull) -> Span:
        skipped = math.ceil(max(hull.first - self.first, 0) / self.stride)
        return Span(self.first + skipped * self.stride, self.stride, int(min(self.beyond, hull.beyond)))

    def shifted(self, steps: int) -> Span:
        return Span(self.first + steps, self.stride, self.beyond + steps)

    def rounded(self, modulus: int) -> Span:
        """The times that `Round` reads."""
        return Span(self.first // modulus * modulus, modulus if self.stride % modulus else self.stride, self.beyond)


def only_in_time(steps: Mapping[str, Step], output: str) -> dict[str, Step]:
    """The steps behind an output, with a copy of a step for each value of x at which it is read."""
    for group in groups_for(steps, [output]):
        if group.is_cycle:
            check_recurrence(group)
    found: dict[str, Step] = {}
    pending = [(output, 0)]

    def copy_of(name: str, x: int) -> str:
        return f"{name}/x{x}" if x else name

    def at_x(descriptor: Descriptor, x: int) -> Descriptor:
        match descriptor:
            case Name() | Window():
                pending.append((descriptor.name, x))
                return replace(descriptor, name=copy_of(descriptor.name, x))
            case Offset():
                return offset(at_x(descriptor.of, x + descriptor.x), descriptor.t)
            case ReplaceIndex(coordinate="x"):
                return at_x(descriptor.of, descriptor.value)
            case SwitchOnX():
                return at_x(descriptor.parts[x % len(descriptor.parts)], x // len(descriptor.parts))
            case Unary() | Several():
                return descriptor.with_parts(*[at_x(part, x) for part in descriptor.parts])
        return descriptor

    while pending:
        name, x = pending.pop()
        if x and steps[name].is_input:
            raise UnsupportedError(f"the input {name!r} is read at x={x}", hint="Only compile can supply that.")
        if len(found) > len(steps) + MOST_X_VALUES * 16:
            raise UnsupportedError("the network reads its nodes at too many values of x")
        if (copy := copy_of(name, x)) not in found:
            found[copy] = replace(steps[name], name=copy, operands=tuple(at_x(d, x) for d in steps[name].operands))
    return found


def timeless_steps(groups: Sequence[Group]) -> set[str]:
    """The steps that are the same at all times of an utterance."""
    timeless: set[str] = set()
    summed = {x.name for group in groups for step in group.members for x in step.parts() if isinstance(x, Window)}
    alone = [group.members[0] for group in groups if not group.is_cycle]
    for step in (step for step in alone if step.name not in summed):
        if step.name == IVECTOR if step.is_input else all(is_timeless(operand, timeless) for operand in step.operands):
            timeless.add(step.name)
    return timeless


def is_timeless(descriptor: Descriptor, timeless: set[str]) -> bool:
    return timeless.issuperset(descriptor.names()) and not any(
        isinstance(x, Switch | Window) for x in descriptor.walk()
    )


class Spans:
    """`hulls` has every step, and `needed` those that vary in time. The steps of a recurrence share one span."""

    def __init__(self, groups: Sequence[Group], supplied: Hull, output: str, wanted: Span) -> None:
        self.timeless = timeless_steps(groups)
        self.hulls: dict[str, Hull] = {}
        steps = [step for group in groups for step in group.members]
        for group in in_required_order(steps):
            self.hulls.update((step.name, ANYWHERE) for step in group.members)
            for step in group.members * len(group.members):
                own = supplied if step.is_input else _common([self.hull(operand) for operand in step.operands])
                self.hulls[step.name] = EVERYWHERE if step.name in self.timeless else own
        self.needed = {output: wanted}
        for group in reversed(groups):
            if group.is_cycle:
                self._settle(group.members)
            elif group.members[0].name not in self.timeless:
                self._pass_on(group.members[0])

    def hull(self, descriptor: Descriptor) -> Hull:
        if isinstance(descriptor, IfDefined | Const):
            return EVERYWHERE
        if isinstance(descriptor, Name):
            return self.hulls[descriptor.name]
        if isinstance(descriptor, Window):
            first, beyond, _ = self.hulls[descriptor.name]
            return Hull(first - descriptor.right, beyond + descriptor.left, False)
        parts = [self.hull(part) for part in descriptor.parts]
        first, beyond, is_exact = parts[0]
        match descriptor:
            case _ if set(parts) == {EVERYWHERE} or (isinstance(descriptor, Failover) and EVERYWHERE in parts):
                return EVERYWHERE
            case Offset():
                return Hull(first - descriptor.t, beyond - descriptor.t, is_exact)
            case Round():
                return Hull(first, beyond + descriptor.modulus - 1, False)
            case ReplaceIndex():
                return ANYWHERE
            case Failover() | Switch():
                return Hull(min(x.first for x in parts), max(x.beyond for x in parts), False)
        return _common(parts)

    def _pass_on(self, step: Step) -> None:
        for operand in step.operands:
            for name, span in _reads(operand, self.needed[step.name]):
                if name not in self.timeless:
                    span = span.within(self.hulls[name])
                    self.needed[name] = span.joined(self.needed.get(name, span))

    def _settle(self, members: list[Step]) -> None:
        """Pass needs round a recurrence. One that keeps growing will reach as far as the step is computable."""
        names = [step.name for step in members]
        for attempt in range(3 * len(members) + 32):
            before = [self.needed.get(name) for name in names]
            for step in members:
                if step.name in self.needed:
                    self._pass_on(step)
            if before == [self.needed.get(name) for name in names]:
                break
            for name, old in zip(names, before, strict=True) if attempt > len(members) else ():
                self.needed[name] = _widened(old or self.needed[name], self.needed[name], self.hulls[name])
        else:
            raise endless(members[0])
        shared = self.needed[names[0]]
        for name in names:
            shared = shared.joined(self.needed[name])
        self.needed.update(dict.fromkeys(names, shared))


def _common(hulls: Sequence[Hull]) -> Hull:
    firsts, beyonds, exact = zip(EVERYWHERE, *hulls, strict=True)
    return Hull(max(firsts), min(beyonds), all(exact))


def _widened(old: Span, new: Span, hull: Hull) -> Span:
    if new.first < old.first and math.isfinite(hull.first):
        new = new._replace(first=new.first - (new.first - int(hull.first)) // new.stride * new.stride)
    if new.beyond > old.beyond and math.isfinite(hull.beyond):
        new = new._replace(beyond=int(hull.beyond))
    return new


def _reads(descriptor: Descriptor, span: Span) -> Iterator[tuple[str, Span]]:
    match descriptor:
        case Name():
            yield descriptor.name, span
        case Window():
            first = span.first // descriptor.stride * descriptor.stride - descriptor.left
            yield descriptor.name, Span(first, descriptor.stride, span.beyond + descriptor.right)
        case Offset():
            yield from _reads(descriptor.of, span.shifted(descriptor.t))
        case Round():
            yield from _reads(descriptor.of, span.rounded(descriptor.modulus))
        case ReplaceIndex():
            yield from _reads(descriptor.of, only_at(descriptor.value))
        case _:
            for part in descriptor.parts:
                yield from _reads(part, span)


def only_at(time: int) -> Span:
    return Span(time, FARTHEST, time)
