"""The tasks that work on one small matrix after another, where each row has a stack of its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.tasks import LibraryTask
from plait._src.engine.ir.primitives.matrices import Cholesky, Determinant, RowProduct, Solve
from plait._src.engine.ir.primitives.ordering import Leaders, RunningSum
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.sizes import Extent, Shape, volume

_LARGEST_FACTORED = 96
"""Outside loops, a larger matrix is left to LAPACK on the host, which works in blocks."""


@dataclass(eq=False)
class StackTask(LibraryTask):
    """Each access has strides (between matrices, between their rows, between columns), and at most one map of rows.

    A row has `groups` matrices. Those of the first operand are `height` by `depth`, and the result's are `width` wide.
    """

    groups: Extent
    height: Extent
    depth: Extent
    width: Extent

    reads_views: ClassVar[bool] = True
    """If not, its operands are contiguous."""

    @staticmethod
    def can_read(position: int, strides: Shape) -> bool:
        """Whether the operand at `position` may be read where it lies, or must be copied first."""
        return True

    @property
    def details(self) -> str:
        return f"{self.groups} of {self.height} x {self.depth} x {self.width}"


class MultiplyStacks(StackTask):
    """`RowProduct`."""

    @staticmethod
    def can_read(position: int, strides: Shape) -> bool:
        return position == 0 or 1 in strides[1:]

    @property
    def work(self) -> Extent:
        return self.groups * self.height * self.depth * self.width


class Factoring(StackTask):
    """Takes a copy of each square matrix apart."""

    @property
    def work(self) -> Extent:
        return 4 * self.groups * self.height * self.depth * (self.depth + self.width + 32)


class SolveSystems(Factoring):
    """`Solve`."""


class FindDeterminants(Factoring):
    """`Determinant`."""


class FindCholeskyFactors(Factoring):
    """`Cholesky`."""


class FindLeaders(StackTask):
    """`Leaders`. Each line is a matrix of one row."""

    reads_views = False

    @property
    def work(self) -> Extent:
        return self.groups * (16 * self.depth + 1024 * self.width)


class FindLargest(FindLeaders):
    """From the largest down."""


class FindSmallest(FindLeaders):
    """From the smallest up."""


class SumSoFar(StackTask):
    """`RunningSum`."""

    reads_views = False

    @property
    def work(self) -> Extent:
        return 16 * self.groups * self.height * (self.width + 4)


class SumForwards(SumSoFar):
    """From the first row of each matrix."""


class SumBackwards(SumSoFar):
    """From the last row of each matrix."""


_FACTORINGS = {Solve(): SolveSystems, Determinant(): FindDeterminants, Cholesky(): FindCholeskyFactors}

Finder: TypeAlias = Callable[[int], Access | None]
"""Where a node's elements lie, with a stride for each axis, if it is only a view of a buffer."""


def stack_task_type(program: Program, number: int) -> type[StackTask] | None:
    """None if the node is not for a task of this kind."""
    node = program[number]
    match node.primitive:
        case RowProduct():
            return MultiplyStacks
        case Leaders(ascending=ascending):
            return FindSmallest if ascending else FindLargest
        case RunningSum(backwards):
            return SumBackwards if backwards else SumForwards
        case Solve() | Determinant() | Cholesky():
            size = program[node.operands[0]].type.shape[-1]
            is_small = isinstance(size, int) and size <= _LARGEST_FACTORED
            if is_small or program.cycle_of[number] is not None:
                return _FACTORINGS[node.primitive]
    return None


def select_stack_task(
    program: Program, number: int, result: Buffer, find: Finder, copy: Callable[[int], Buffer]
) -> StackTask:
    """The task that computes a node. `copy` gives a contiguous buffer for an operand that it cannot read in place."""
    node = program[number]
    task_type = stack_task_type(program, number)
    assert task_type is not None
    operands = []
    for position, operand in enumerate(node.operands):
        access = find(operand)
        if access is None or len(access.path) > 1 or not task_type.can_read(position, access.strides):
            access = copy(operand).whole()
        operands.append(access)
    shape = program[node.operands[0]].type.shape
    if issubclass(task_type, FindLeaders):
        shape = volume(shape[:-1]), 1, shape[-1]
    groups, height, depth = shape
    width = node.type.shape[-1]
    if not task_type.reads_views:
        operands = [operands[0].with_strides((height * depth, depth, 1))]
    between_results = width if task_type is FindDeterminants else height * width
    written = result.whole().with_strides((between_results, width, 1))
    return task_type(node.type.space, node.location, written, operands, groups, height, depth, width)
