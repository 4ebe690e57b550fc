"""Which indexes of each step are computable, given the inputs' indexes, and which of them some outputs need."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np

from plait._src.base.errors import GraphError, UnsupportedError
from plait._src.engine.ir.traversal import components, is_cycle
from plait._src.engine.ir.types import Array
from plait._src.kaldi.descriptors import (
    Const,
    Descriptor,
    Failover,
    IfDefined,
    Indexes,
    Move,
    Name,
    Offset,
    ReplaceIndex,
    Round,
    Switch,
    SwitchOnX,
    Window,
)
from plait._src.kaldi.steps import Group, Step

MOST_CELLS = 1 << 31
"""The limit on nodes x sequences x values of x x the span of times, for one request."""
LONGEST_REACH = 100_000
"""The limit on the sum of the farthest offsets in time of all nodes."""
MOST_X_VALUES = 4096


def required_sources(descriptor: Descriptor) -> Iterator[str]:
    """The steps that decide where a descriptor is computable."""
    if isinstance(descriptor, Name | Window):
        yield descriptor.name
    elif not isinstance(descriptor, IfDefined):
        for part in descriptor.parts:
            yield from required_sources(part)


def needs_an_input(descriptor: Descriptor, grounded: set[str]) -> bool:
    """Whether it is computable only near the times of some input, as the steps in `grounded` are."""
    if isinstance(descriptor, Name | Window):
        return descriptor.name in grounded
    if isinstance(descriptor, IfDefined | Const) or (
        isinstance(descriptor, ReplaceIndex) and descriptor.coordinate == "t"
    ):
        return False
    return (all if isinstance(descriptor, Failover | Switch) else any)(
        needs_an_input(x, grounded) for x in descriptor.parts
    )


def in_required_order(steps: Sequence[Step]) -> list[Group]:
    """The steps, each after those that decide where it is computable. Only `Failover` makes useful cycles here."""
    by_name = {step.name: step for step in steps}

    def sources(name: str) -> list[str]:
        return [source for operand in by_name[name].operands for source in required_sources(operand)]

    return [
        Group([by_name[name] for name in names], is_cycle(names, sources)) for names in components(by_name, sources)
    ]


class Grid:
    """A box of indexes that holds all that a request can involve. Its cells are numbered by n, then x, then t."""

    def __init__(self, groups: Sequence[Group], order: Sequence[Group], given: Array, wanted: Array) -> None:
        steps = [step for group in groups for step in group.members]
        both = np.concatenate([given, wanted])
        self.n_values, self.x_values = np.unique(both[:, 0]), _x_values(groups, both[:, 2])
        fixed = [x.value for step in steps for x in step.parts() if isinstance(x, ReplaceIndex) and x.coordinate == "t"]
        margin, times = _margin(order), [int(both[:, 1].min()), int(both[:, 1].max()), *fixed]
        if margin > LONGEST_REACH:
            raise UnsupportedError(f"the network reaches {margin:,} frames away, and the limit is {LONGEST_REACH:,}")
        self.first, self.span = min(times) - margin, max(times) - min(times) + 2 * margin + 1
        self.shape = len(self.n_values), len(self.x_values), self.span
        if len(steps) * self.shape[0] * self.shape[1] * self.span > MOST_CELLS:
            raise UnsupportedError(
                f"the request spans {self.span} times in {self.shape[0]} sequences: too many for {len(steps)} nodes",
                hint="Divide it, and number each part's times from about 0.",
            )

    def everywhere(self) -> Indexes:
        times = np.arange(self.first, self.first + self.span)
        return Indexes(self.n_values[:, None, None], times[None, None, :], self.x_values[None, :, None])

    def track(self, at: Indexes) -> Array:
        return self.n_values.searchsorted(at.n) * len(self.x_values) + self.x_values.searchsorted(at.x)

    def cells(self, at: Indexes) -> Array:
        """A time outside the box has the nearest cell, since that far from the inputs nothing changes."""
        return self.track(at) * self.span + (at.t - self.first).clip(0, self.span - 1)

    def indexes(self, cells: Array) -> Indexes:
        n, x, t = np.unravel_index(cells, self.shape)
        return Indexes(self.n_values[n], t + self.first, self.x_values[x])


def _margin(order: Sequence[Group]) -> int:
    """A bound on how far from the request's own times any step is read."""
    margin = 1
    grounded: set[str] = set()
    for step in (step for group in order for step in group.members):
        if step.is_input or any(needs_an_input(operand, grounded) for operand in step.operands):
            grounded.add(step.name)
        margin += max((_reach(operand, grounded) for operand in step.operands), default=0)
    return margin


def _reach(descriptor: Descriptor, grounded: set[str]) -> int:
    if isinstance(descriptor, Window):
        # Frames that need an input lie near it, however wide the window is.
        return 0 if descriptor.name in grounded else max(descriptor.left, descriptor.right)
    own = (
        abs(descriptor.t)
        if isinstance(descriptor, Offset)
        else descriptor.modulus
        if isinstance(descriptor, Round)
        else 0
    )
    return own + max((_reach(part, grounded) for part in descriptor.parts), default=0)


def _x_values(groups: Sequence[Group], given: Array) -> Array:
    """Every x that may be read, from the outputs down."""
    values = np.unique(given)

    def read(descriptor: Descriptor, x: Array) -> Iterator[Array]:
        at = Indexes(x, x, x)
        x = (
            descriptor.moved(at).x
            if isinstance(descriptor, Move)
            else descriptor.choice(at)[1].x
            if isinstance(descriptor, SwitchOnX)
            else x
        )
        yield x
        for part in descriptor.parts:
            yield from read(part, x)

    found: defaultdict[str, Array] = defaultdict(lambda: values)
    for group in reversed(groups):
        if group.is_cycle:
            found.update(
                dict.fromkeys(
                    (x.name for x in group.members), reduce(np.union1d, (found[x.name] for x in group.members))
                )
            )
        for step in group.members:
            reached = np.unique(
                np.concatenate([values, *(x for d in step.operands for x in read(d, found[step.name]))])
            )
            if len(reached) > MOST_X_VALUES:
                raise UnsupportedError(f"the request involves more than {MOST_X_VALUES} values of x")
            found.update((source, np.union1d(found[source], reached)) for source in step.sources())
    return reduce(np.union1d, found.values(), values)


def _changes_x(part: Descriptor) -> bool:
    return (
        isinstance(part, SwitchOnX)
        or (isinstance(part, Offset) and part.x != 0)
        or (isinstance(part, ReplaceIndex) and part.coordinate == "x")
    )


def check_recurrence(group: Group) -> None:
    """Refuse a cycle that is not a matter of earlier or later frames of the same sequence."""
    inside = {step.name for step in group.members}
    for step in group.members:
        for part in step.parts():
            is_odd = _changes_x(part) or isinstance(part, ReplaceIndex | Window)
            if is_odd and not inside.isdisjoint(part.names()):
                form = (
                    "statistics" if isinstance(part, Window) else "Distribute" if isinstance(part, SwitchOnX) else part
                )
                raise UnsupportedError(
                    f"the recurrence through the node {step.node!r} passes through {form}",
                    hint="A recurrence may change t by Offset, Round and Switch, and may not change x.",
                )


class Computability:
    def __init__(self, groups: Sequence[Group], inputs: Mapping[str, Array], wanted: Array) -> None:
        """`inputs` and `wanted` have rows of (n, t, x)."""
        self._groups, order = groups, in_required_order([step for group in groups for step in group.members])
        for group in groups:
            if group.is_cycle:
                check_recurrence(group)
        self.grid = grid = Grid(groups, order, np.concatenate([wanted[:0], *inputs.values()]), wanted)
        self._known: dict[str, Array] = {}
        everywhere = grid.everywhere()
        for group in order:
            self._known.update((step.name, np.zeros(grid.shape, bool).reshape(-1)) for step in group.members)
            if (step := group.members[0]).is_input:
                self._known[step.name][grid.cells(Indexes(*inputs.get(step.name, wanted[:0]).T))] = True
                continue
            while sum(self._widen(step, everywhere) for step in group.members) and group.is_cycle:
                pass

    def _widen(self, step: Step, everywhere: Indexes) -> bool:
        known = self._known[step.name].reshape(self.grid.shape)
        before = np.count_nonzero(known)
        known[...] = np.all(
            [np.broadcast_to(self.of(operand, everywhere), known.shape) for operand in step.operands], 0
        )
        return bool(np.count_nonzero(known) > before)

    def of(self, descriptor: Descriptor, at: Indexes) -> Array:
        """Whether a descriptor is computable at each of these indexes."""
        match descriptor:
            case Name():
                # An x outside the grid is only asked about for cells that nothing reads.
                return self._known[descriptor.name].take(self.grid.cells(at), mode="clip")
            case Move():
                return self.of(descriptor.of, descriptor.moved(at))
            case IfDefined() | Const():
                return np.ones(np.broadcast(*at).shape, bool)
            case Switch():
                choice, there = descriptor.choice(at)
                return reduce(
                    np.logical_or, ((choice == n) & self.of(x, there) for n, x in enumerate(descriptor.parts))
                )
            case Window():
                begin, end = self.window_cells(descriptor, at)
                frames = self._frames_of(descriptor)
                return (at.t % descriptor.period == 0) & (frames.searchsorted(begin) < frames.searchsorted(end))
        either = np.logical_or if isinstance(descriptor, Failover) else np.logical_and
        return reduce(either, (self.of(part, at) for part in descriptor.parts))

    def window_cells(self, window: Window, at: Indexes) -> tuple[Array, Array]:
        """The range of cells that each index sums over."""
        return self.grid.cells(at._replace(t=at.t - window.left)), self.grid.cells(
            at._replace(t=at.t + window.right)
        ) + 1

    def _frames_of(self, window: Window) -> Array:
        cells = np.flatnonzero(self._known[window.name])
        return cells[self.grid.indexes(cells).t % window.stride == 0]

    def reads(self, descriptor: Descriptor, at: Indexes, rows: Array) -> Iterator[tuple[Descriptor, Indexes, Array]]:
        """Each `Name`, `Const` and `Window` in a computable descriptor, where it is read, and for which of `rows`."""
        match descriptor:
            case Name() | Const() | Window():
                yield descriptor, at, rows
            case Move():
                yield from self.reads(descriptor.of, descriptor.moved(at), rows)
            case IfDefined() | Failover():
                chosen = self.of(descriptor.parts[0], at)
                for part, where in zip(descriptor.parts, (chosen, ~chosen), strict=False):
                    yield from self.reads(part, at.where(where), rows[where])
            case Switch():
                choice, there = descriptor.choice(at)
                for n, part in enumerate(descriptor.parts):
                    yield from self.reads(part, there.where(choice == n), rows[choice == n])
            case _:
                for part in descriptor.parts:
                    yield from self.reads(part, at, rows)

    def needed(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        """For each step, the cells that these computable outputs depend on, in order."""
        grid = self.grid
        found: dict[str, Array] = {}
        pending = defaultdict(list, {name: [grid.cells(Indexes(*rows.T))] for name, rows in outputs.items()})
        for group in reversed(self._groups):
            needed = {step.name: np.zeros(len(self._known[step.name]), bool) for step in group.members}
            while waiting := [step for step in group.members if step.name in pending]:
                for step in waiting:
                    cells = np.unique(np.concatenate(pending.pop(step.name)))
                    cells = cells[~needed[step.name][cells]]
                    needed[step.name][cells] = True
                    for source, read in self._cells_read(step, cells):
                        pending[source].append(read)
            found.update((name, np.flatnonzero(flags)) for name, flags in needed.items())
        return found

    def _cells_read(self, step: Step, cells: Array) -> Iterator[tuple[str, Array]]:
        grid = self.grid
        for operand in step.operands if cells.size else ():
            for leaf, at, _ in self.reads(operand, grid.indexes(cells), cells):
                if isinstance(leaf, Window):
                    frames = self._frames_of(leaf)
                    opened, closed = (
                        np.sort(edge).searchsorted(frames, "right") for edge in self.window_cells(leaf, at)
                    )
                    yield leaf.name, frames[opened > closed]
                elif isinstance(leaf, Name) and at.t.size:
                    if at.t.min() < grid.first or at.t.max() >= grid.first + grid.span:
                        raise endless(step)
                    yield leaf.name, grid.cells(at)


def endless(step: Step) -> GraphError:
    return GraphError(
        f"the recurrence through the node {step.node!r} has no first step: it is computable at all times",
        hint="Let it read an input outside IfDefined.",
    )
