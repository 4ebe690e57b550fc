"""Dividing a fused kernel into phases, in each of which a team's threads work independently."""

from __future__ import annotations

from dataclasses import dataclass

from plait._src.base.memos import cached_property
from plait._src.engine.backends.cuda.cards import WARP
from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.tasks import Assignment, Kernel, Nest
from plait._src.engine.ir.sizes import Extent, power_of_two_from, typical, volume

_THREADS_OF_A_CARD = 1 << 16
_MOST_LANES_APART = 8
"""With more lanes on the terms of one result, a warp would read too little of each line of memory."""


@dataclass(eq=False)
class Phase:
    """Some assignments of a nest, of which those that reduce do so along the same axes.

    One at computed positions has a phase to itself. Its `reduced` axes are those along which its updates may meet.
    """

    nest: Nest
    reduced: tuple[int, ...] = ()
    clears: bool = False
    """Whether it sets the targets' rows to the identity, for a later phase to scatter into."""
    waits: bool = False
    """Whether the team must first finish the phases before it."""

    @cached_property
    def kept(self) -> tuple[int, ...]:
        """The axes of its results."""
        return tuple(axis for axis in range(len(self.nest.domain)) if axis not in self.reduced)

    @property
    def is_indexed(self) -> bool:
        return any(assignment.index is not None for assignment in self.nest.assignments)

    def count(self, axes: tuple[int, ...]) -> Extent:
        return volume(self.nest.domain[axis] for axis in axes)

    def lanes(self, team_size: int, is_spread: bool) -> int:
        """How many neighbouring threads share one result. A team that `is_spread` can have more blocks."""
        if self.is_indexed:
            return 1
        results = power_of_two_from(typical(self.count(self.kept)))
        spare = max(team_size // results, 1)
        if is_spread:
            spare = max(spare, min(_THREADS_OF_A_CARD // results, _MOST_LANES_APART))
        # Neighbours should read neighbouring elements, even if there are results enough for all.
        last_axis = len(self.nest.domain) - 1
        wanted = max(spare, WARP) if last_axis in self.reduced else spare
        terms = power_of_two_from(typical(self.count(self.reduced)))
        return min(wanted, team_size, terms)


def reduces(assignment: Assignment) -> bool:
    """Whether it makes every element of its target's row from terms within that row."""
    return assignment.combine is not None and assignment.fresh and assignment.covers


def scatters(assignment: Assignment) -> bool:
    """Whether it combines terms into only some elements of its target's row."""
    return assignment.combine is not None and not assignment.covers


def still_axes(assignment: Assignment) -> tuple[int, ...]:
    """Those along which its target does not move, unless by its index."""
    return tuple(axis for axis, stride in enumerate(assignment.target.strides) if stride == 0)


def phases_of(kernel: Kernel) -> list[Phase]:
    phases = [phase for nest in kernel.nests for phase in _divided(nest)]
    read_since_wait: set[Buffer] = set()
    written_since_wait: set[Buffer] = set()
    for phase in phases:
        assignments = phase.nest.assignments
        # Other assignments to one buffer are the pieces of a concatenation, which never meet.
        scattered_into = [assignment.target for assignment in assignments if scatters(assignment)]
        reads = set() if phase.clears else _memory([*phase.nest.reads, *scattered_into])
        writes = _memory([assignment.target for assignment in assignments])
        if reads & written_since_wait or writes & read_since_wait:
            phase.waits = True
            read_since_wait.clear()
            written_since_wait.clear()
        read_since_wait |= reads
        written_since_wait |= writes
    return phases


def _memory(accesses: list[Access]) -> set[Buffer]:
    return {access.buffer.alias or access.buffer for access in accesses}


def _divided(nest: Nest) -> list[Phase]:
    """Plain assignments come last, since one may overwrite what the others read."""
    clearing = []
    indexed = []
    by_axes: dict[tuple[int, ...], list[Assignment]] = {}
    plain = []
    for assignment in nest.assignments:
        if scatters(assignment):
            whole_row = (assignment.target.buffer.type.size,)
            clearing.append(Phase(Nest(whole_row, [assignment]), clears=True))
        if assignment.index is not None:
            indexed.append(Phase(Nest(nest.domain, [assignment]), reduced=still_axes(assignment)))
        elif reduces(assignment):
            by_axes.setdefault(still_axes(assignment), []).append(assignment)
        else:
            plain.append(assignment)
    if plain:
        last_axes = list(by_axes)[-1] if by_axes else ()
        by_axes.setdefault(last_axes, []).extend(plain)
    others = [Phase(Nest(nest.domain, assignments), reduced=axes) for axes, assignments in by_axes.items()]
    return [*clearing, *indexed, *others]
