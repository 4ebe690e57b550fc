"""The units of work that a schedule orders."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from plait._src.base.location import Location
from plait._src.base.memos import cached_property
from plait._src.engine.compiler.buffers import Access, Buffer, Lookup
from plait._src.engine.compiler.expressions import Apply, Expression, Load, subexpressions
from plait._src.engine.ir.program import Node
from plait._src.engine.ir.sizes import Extent, Shape, volume
from plait._src.engine.ir.tables import RowMap
from plait._src.engine.ir.types import Space, Type

_TYPICAL_NONZEROS = 16
"""In one row of a sparse matrix."""


@dataclass(eq=False)
class Task:
    """Work for each row of `space`. In a loop it gets one step's rows at a time."""

    space: Space
    location: Location

    @property
    def reads(self) -> list[Access]:
        raise NotImplementedError

    @property
    def writes(self) -> list[Access]:
        raise NotImplementedError

    @property
    def work(self) -> Extent:
        """Roughly the vector lanes' worth of instructions for one row."""
        return sum(access.buffer.type.size for access in self.writes)


@dataclass(frozen=True)
class Assignment:
    """Writes a value, or combines it with the target by "add", "max" or "min".

    A `fresh` one starts its target's row from the identity; one that `covers` it touches all of that row.
    Others that combine accumulate across rows, after a `Clear`.
    One whose target has a lookup has an `index`. It always combines, in the order of its domain, and covers nothing.
    """

    target: Access
    value: Expression
    combine: str | None = None
    fresh: bool = False
    covers: bool = True
    index: Expression | None = None

    @property
    def roots(self) -> tuple[Expression, ...]:
        return (self.value,) if self.index is None else (self.value, self.index)

    @property
    def factors(self) -> tuple[Expression, ...]:
        """The two of a product that it adds, which one instruction can do. Other assignments have none."""
        if self.combine == "add" and isinstance(self.value, Apply) and self.value.function == "mul":
            return self.value.arguments
        return ()

    @property
    def accumulates_across_rows(self) -> bool:
        return self.combine is not None and not self.fresh

    @property
    def is_shared_scatter(self) -> bool:
        """Whether all rows add to one table. Threads must divide its entries, so it has a kernel to itself."""
        return self.index is not None and not self.fresh


class SourceLine(NamedTuple):
    """The user's line that a statement came from, and the `work` by which a profile gives it a share of the time."""

    location: Location
    work: Extent


@dataclass(eq=False)
class Statement(Task):
    """One assignment, for every index within `domain`. Statements exist to be fused into kernels."""

    domain: Shape
    assignment: Assignment

    @cached_property
    def reads(self) -> list[Access]:
        return [item.access for item in subexpressions(self.assignment.roots) if isinstance(item, Load)]

    @property
    def writes(self) -> list[Access]:
        return [self.target]

    @property
    def target(self) -> Access:
        return self.assignment.target

    @property
    def groups(self) -> RowMap | None:
        """The map from each row to the row that it accumulates into, if there is one."""
        return self.target.path[0] if self.target.path else None

    @property
    def line(self) -> SourceLine:
        return SourceLine(self.location, volume(self.domain) * (len(self.reads) + 1))

    def with_target(self, target: Access) -> Statement:
        return replace(self, assignment=replace(self.assignment, target=target))

    def with_value(self, value: Expression) -> Statement:
        return replace(self, assignment=replace(self.assignment, value=value))


@dataclass(eq=False)
class Nest:
    """A loop nest. For each index, all loads come before all assignments."""

    domain: Shape
    assignments: list[Assignment]

    @property
    def expressions(self) -> list[Expression]:
        return subexpressions(root for assignment in self.assignments for root in assignment.roots)

    @property
    def reads(self) -> list[Access]:
        return [item.access for item in self.expressions if isinstance(item, Load)]

    @property
    def writes(self) -> list[Access]:
        return [assignment.target for assignment in self.assignments]

    @property
    def accesses(self) -> list[Access]:
        return [*self.reads, *self.writes]

    @property
    def work_per_element(self) -> int:
        """In the units of `Task.work`."""
        return 4 * (len(self.expressions) + len(self.assignments))


@dataclass(eq=False)
class Kernel(Task):
    """Runs its nests, in order, on one row after another.

    With `groups`, rows accumulate into shared targets, so threads must divide the targets and not the rows.
    """

    nests: list[Nest]
    groups: RowMap | None = None
    lines: list[SourceLine] = field(default_factory=list)

    @property
    def shared_table(self) -> Lookup | None:
        """The entries that threads must divide, if it is a scatter from all rows into one table."""
        for nest in self.nests:
            for assignment in nest.assignments:
                if assignment.is_shared_scatter:
                    return assignment.target.lookup
        return None

    @property
    def reads(self) -> list[Access]:
        return [access for nest in self.nests for access in nest.reads]

    @property
    def writes(self) -> list[Access]:
        return [access for nest in self.nests for access in nest.writes]

    @property
    def work(self) -> Extent:
        return sum(volume(nest.domain) * nest.work_per_element for nest in self.nests)


@dataclass(eq=False)
class LibraryTask(Task):
    """A task that a back end's library performs, on whole buffers or on matrices within them."""

    result: Access
    operands: list[Access]
    scratch: Buffer | None = field(default=None, kw_only=True)
    totals: Buffer | None = field(default=None, kw_only=True)
    """More scratch memory, which keeps long sums accurate."""

    @property
    def reads(self) -> list[Access]:
        return self.operands

    @property
    def writes(self) -> list[Access]:
        return [self.result, *(buffer.whole() for buffer in (self.scratch, self.totals) if buffer)]

    @property
    def details(self) -> str:
        """What a printed schedule says of it, after its name."""
        return ""


@dataclass(eq=False)
class Clear(LibraryTask):
    """Sets every element of the result's buffer."""

    value: float

    @property
    def details(self) -> str:
        return f"to {self.value:g}"


@dataclass(eq=False)
class MatrixTask(LibraryTask):
    """A matrix operand has strides (between matrix rows, between columns). A row holds `inner` matrix rows."""

    inner: Extent
    depth: Extent
    width: Extent

    @property
    def is_sparse(self) -> bool:
        return not self.operands[0].buffer.type.is_dense

    @property
    def work(self) -> Extent:
        terms = _TYPICAL_NONZEROS if self.is_sparse else self.depth
        return self.inner * terms * self.width

    @property
    def details(self) -> str:
        return f"{self.depth} x {self.width}"


@dataclass(eq=False)
class Multiply(MatrixTask):
    """result = left @ weights (+ addend), the operands being in that order."""

    source: Access | None = None
    """The original weights, if a back end has put a copy in their place but may still read them."""

    @property
    def reads(self) -> list[Access]:
        return [*self.operands, self.source] if self.source else self.operands


class MultiplyTransposed(MatrixTask):
    """result = transpose(left) @ right, over all rows."""


class ApplyFilter(MatrixTask):
    """`Filter`, of a sparse matrix and `width` rows of weights."""


class SumFilterWeights(MatrixTask):
    """`FilterWeights`, of a sparse matrix and the result's cotangent."""


class Expand(MatrixTask):
    """Writes a sparse matrix out densely."""


@dataclass(eq=False)
class WindowTask(LibraryTask):
    """The sizes of a `Correlate`: `length` results from `span` inputs in each channel."""

    offsets: Shape
    groups: Extent
    outputs: Extent
    channels: Extent
    span: Extent
    length: Extent

    @property
    def work(self) -> Extent:
        return self.groups * self.outputs * self.channels * len(self.offsets) * self.length

    @property
    def details(self) -> str:
        return f"{self.channels} to {self.outputs} channels, {len(self.offsets)} taps"


class Convolve(WindowTask):
    """`Correlate`, of an image and weights."""


class ConvolveWeights(WindowTask):
    """`CorrelateWeights`, of an image and the result's cotangent."""


@dataclass(eq=False)
class Host(LibraryTask):
    """A node that Python evaluates. `types` says how to view each operand's buffer."""

    node: Node
    types: list[Type]

    @property
    def details(self) -> str:
        return str(self.node.primitive)


@dataclass(eq=False)
class Verify(Host):
    """Reports an index out of range. Its operands are the ids of a `CheckedIndices`, and an error word.

    If a kernel has set that word to 1, Python evaluates the node, which raises. No input changes before it.
    """

    backwards: bool = False
    """Whether a loop made the ids from the last step to the first. Those after the first bad one mean nothing."""

    @property
    def error_word(self) -> Buffer:
        _, word = self.operands
        return word.buffer


@dataclass(eq=False)
class Loop:
    """Runs its body for each step of an axis. A task with a lag runs that many steps behind.

    It may end after a step at all of whose rows the bools of `going` are false. So may a share of its sequences.
    """

    space: Space
    direction: int
    body: dict[Task, int] = field(default_factory=dict)
    going: Buffer | None = None

    @property
    def has_lags(self) -> bool:
        return any(self.body.values())


def buffers_of(task: Task) -> list[Buffer]:
    return list(dict.fromkeys(access.buffer for access in (*task.reads, *task.writes)))
