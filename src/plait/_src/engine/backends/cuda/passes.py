"""Dividing a fused kernel into passes, in each of which a team's threads work independently."""

from __future__ import annotations

from dataclasses import dataclass

from plait._src.base.memos import cached_property
from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.tasks import Assignment, Kernel, Nest
from plait._src.engine.ir.sizes import Extent, typical, volume

WARP = 32

_THREADS_OF_A_CARD = 1 << 16
_MOST_LANES_APART = 8
"""With more lanes on the terms of one result, a warp would read too little of each line of memory."""


def power_of_two_from(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


@dataclass(eq=False)
class Pass:
    """Some stores of a nest, of which those that reduce do so along the same axes.

    A store at computed positions has a pass to itself. Its `reduced` axes are those along which its updates may meet.
    """

    nest: Nest
    reduced: tuple[int, ...] = ()
    clears: bool = False
    """Whether it sets the targets' rows to the identity, for a later pass to scatter into."""
    waits: bool = False
    """Whether the team must first finish the passes before it."""

    @cached_property
    def kept(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.nest.domain)) if axis not in self.reduced)

    @property
    def is_indexed(self) -> bool:
        return any(store.index is not None for store in self.nest.assignments)

    def count(self, axes: tuple[int, ...]) -> Extent:
        return volume(tuple(self.nest.domain[axis] for axis in axes))

    def lanes(self, team: int, is_spread: bool) -> int:
        """How many neighbouring threads share one result. A team that `is_spread` can have more blocks."""
        if self.is_indexed:
            return 1
        results = power_of_two_from(typical(self.count(self.kept)))
        spare = max(team // results, 1)
        if is_spread:
            spare = max(spare, min(_THREADS_OF_A_CARD // results, _MOST_LANES_APART))
        # Neighbours should read neighbouring elements, even if there are results enough for all.
        along_memory = WARP if len(self.nest.domain) - 1 in self.reduced else 1
        return min(max(spare, along_memory), team, power_of_two_from(typical(self.count(self.reduced))))


def reduces(store: Assignment) -> bool:
    return store.combine is not None and store.fresh and store.covers


def scatters(store: Assignment) -> bool:
    return store.combine is not None and not store.covers


def still_axes(store: Assignment) -> tuple[int, ...]:
    """Those along which its target does not move, unless by its index."""
    return tuple(axis for axis, stride in enumerate(store.target.strides) if stride == 0)


def passes_of(kernel: Kernel) -> list[Pass]:
    passes = [each for nest in kernel.nests for each in _divided(nest)]
    read: set[Buffer] = set()
    written: set[Buffer] = set()
    for each in passes:
        stores = each.nest.assignments
        # Other stores to one buffer are the pieces of a concatenation, which never meet.
        reads = set() if each.clears else _memory([*each.nest.reads, *(x.target for x in stores if scatters(x))])
        writes = _memory([store.target for store in stores])
        if reads & written or writes & read:
            each.waits, read, written = True, set(), set()
        read, written = read | reads, written | writes
    return passes


def _memory(accesses: list[Access]) -> set[Buffer]:
    return {access.buffer.alias or access.buffer for access in accesses}


def _divided(nest: Nest) -> list[Pass]:
    """Plain stores come last, since one may overwrite what the others read."""
    clearing = [Pass(Nest((x.target.buffer.type.size,), [x]), clears=True) for x in nest.assignments if scatters(x)]
    indexed = [Pass(Nest(nest.domain, [x]), still_axes(x)) for x in nest.assignments if x.index is not None]
    by_axes: dict[tuple[int, ...], list[Assignment]] = {}
    for store in filter(reduces, nest.assignments):
        by_axes.setdefault(still_axes(store), []).append(store)
    if others := [store for store in nest.assignments if not reduces(store) and store.index is None]:
        by_axes.setdefault(next(reversed(by_axes), ()), []).extend(others)
    return [*clearing, *indexed, *(Pass(Nest(nest.domain, stores), axes) for axes, stores in by_axes.items())]
