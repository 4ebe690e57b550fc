"""The task that runs a whole loop, and its parts."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, field

from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.tasks import Nest, SourceLine, Task
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.sizes import Atom, Extent, volume
from plait._src.engine.ir.types import Space

_ENOUGH_FOR_A_THREAD = 4
"""With so many independent pieces of work each, threads are loaded evenly enough without sharing a sum."""


@dataclass(frozen=True)
class Machine:
    """What the planning of sweeps knows of a back end.

    `fills_lanes` promises enough sequences, or stretches of them, for most lanes of a vector.
    If it `is_card`, a vector is a warp of threads, whatever the type, and all slices run at once.
    """

    vector_bytes: int
    fills_lanes: bool = False
    is_card: bool = False


CARD = Machine(vector_bytes=128, is_card=True)


class Lanes(enum.Enum):
    """What the lanes of a vector hold."""

    ANY = "vectors along any axis"
    SLICES = "a slice in each lane"
    SEQUENCES = "a sequence in each lane"
    STRETCHES = "a stretch of time in each lane"

    @property
    def are_rows(self) -> bool:
        return self in (Lanes.SEQUENCES, Lanes.STRETCHES)


@dataclass(frozen=True)
class Slices:
    """An axis along which parts of the state never meet. If something `is_summed` along it, they take turns."""

    count: int
    is_summed: bool


@dataclass(frozen=True)
class ExtraShares(Atom):
    """How many more threads than one divide the `summed` slices of a sequence. Each needs its own copy of the sums.

    `free` counts the slices that share no sum, which threads can divide as they do the sequences.
    """

    batch: Space
    free: int
    summed: int
    threads: int
    typical = 0

    def value(self, geometry: Geometry) -> int:
        items = geometry.size(self.batch.rows) * self.free
        if items >= _ENOUGH_FOR_A_THREAD * self.threads:
            return 0
        return min(self.threads // math.gcd(items, self.threads), self.summed) - 1

    def __str__(self) -> str:
        return "extra_shares"


class Transposition(Nest):
    """Copies between a private buffer and one in which the lanes lie far apart."""


class Fold(Nest):
    """Combines the lanes of each vector of a private buffer into one element of another."""


@dataclass(eq=False)
class Traversal:
    """Runs over one stretch: `entering` once, and then `step` at each step."""

    direction: int
    entering: list[Nest] = field(default_factory=list)
    step: list[Nest] = field(default_factory=list)


@dataclass(eq=False)
class Sweep(Task):
    """For each sequence and slice: `before`; then for each stretch the `traversals` and `leaving`; and then `after`.

    The first axes of each nest count the `slices`. Unless `lanes` is ANY, its last axis is one vector of `width`
    elements. With SLICES the first axis counts groups of such vectors, and `extent` lanes in all are in use.

    `private` buffers hold one slice of one step or, with a `depth`, of each step of a stretch. A path into one of those
    names a neighbouring step. They lie in `scratch` or in registers. Where threads divide summed slices, all but the
    first add to a sum's entry in `copies`. On a card they all do.
    """

    direction: int
    lanes: Lanes
    width: int
    extent: int
    slices: list[Slices]
    before: list[Nest]
    traversals: list[Traversal]
    leaving: list[Nest]
    after: list[Nest]
    private: list[Buffer]
    lines: list[SourceLine]
    extra_shares: Extent = 0
    copies: dict[Buffer, Buffer] = field(default_factory=dict)
    scratch: Buffer | None = None

    @property
    def summed_slices(self) -> int:
        """How many slices add to the same elements."""
        return math.prod(axis.count for axis in self.slices if axis.is_summed)

    @property
    def free_slices(self) -> int:
        """How many sets of those there are, which share nothing."""
        return math.prod(axis.count for axis in self.slices if not axis.is_summed)

    @property
    def steps(self) -> list[Nest]:
        return [nest for traversal in self.traversals for nest in traversal.step]

    @property
    def nests(self) -> list[Nest]:
        within = [nest for traversal in self.traversals for nest in (*traversal.entering, *traversal.step)]
        return [*self.before, *within, *self.leaving, *self.after]

    @property
    def reads(self) -> list[Access]:
        private = set(self.private)
        return [access for nest in self.nests for access in nest.reads if access.buffer not in private]

    @property
    def writes(self) -> list[Access]:
        private = set(self.private)
        targets = [access for nest in self.nests for access in nest.writes if access.buffer not in private]
        return [*targets, *(buffer.whole() for buffer in (*self.copies.values(), self.scratch) if buffer)]

    def elements(self, nest: Nest) -> Extent:
        """How many a nest computes for one row."""
        return volume(nest.domain[:-1] if self.lanes.are_rows else nest.domain)

    @property
    def work(self) -> Extent:
        return sum(self.elements(nest) * nest.work_per_element for nest in self.steps)
