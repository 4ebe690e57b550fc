"""Dividing a state's columns among the blocks of an ensemble, and the part of a product that each block then has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from plait._src.engine.backends.cuda.cards import BLOCK, WARP
from plait._src.engine.backends.cuda.phases import scatters
from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.expressions import Apply, Expression, Load
from plait._src.engine.compiler.sweeps.slicing import numbers
from plait._src.engine.compiler.tasks import Assignment, Kernel, Multiply, Nest, Task
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import Type

SEQUENCES = 16
"""Those that an ensemble with products takes at a time: the height of a tensor core's tile."""
SPAN = 16
"""The terms that a warp multiplies at a time, as in units.cuh."""

_TILE = 8
"""The columns that it takes at a time."""
_MOST_TILES_AT_ONCE = 8
_WARPS = BLOCK // WARP


def is_multiple(extent: Extent, period: int) -> bool:
    return isinstance(extent, int) and extent % period == 0


@dataclass(frozen=True)
class Columns:
    """A row is cut into groups of `period` elements, such as an LSTM's gates. A block has a `share` of every group."""

    period: int
    share: int

    @staticmethod
    def among(period: int, blocks: int) -> Columns:
        return Columns(period, _TILE * math.ceil(period / (_TILE * blocks)))

    @property
    def blocks(self) -> int:
        return math.ceil(self.period / self.share)

    def own(self, extent: Extent) -> int:
        """A block's part of so many whole groups."""
        (size,) = numbers((extent,))
        return size // self.period * self.share

    def keep_to(self, access: Access) -> bool:
        """Whether a block that has these columns of a nest's last axis reaches only the same ones of a buffer."""
        if access.lookup or access.strides[-1:] != (1,):
            return False
        moves = access.offset, access.pitch, access.buffer.type.size, *access.strides[:-1]
        return all(is_multiple(move, self.period) for move in moves)

    def can_divide(self, kernel: Kernel) -> bool:
        """Whether each block could do its own columns of a kernel without waiting for another."""
        if not all(nest.domain and is_multiple(nest.domain[-1], self.period) for nest in kernel.nests):
            return False
        assignments = [assignment for nest in kernel.nests for assignment in nest.assignments]
        if any(assignment.fresh or scatters(assignment) for assignment in assignments):
            return False
        passed_on = {access.buffer for access in kernel.writes} & {access.buffer for access in kernel.reads}
        return all(self.keep_to(access) for access in (*kernel.reads, *kernel.writes) if access.buffer in passed_on)


class KeptProduct:
    """A product whose weights stay in shared memory. The sizes are those of its namesake in `kept_products.cuh`.

    The warps divide the depth too, so that all are busy however few columns a block has. They leave their sums in
    `partial`, and the kernel `finish` adds those up. Products that run side by side, its `fellows`, divide the warps.
    """

    def __init__(self, task: Multiply, columns: Columns, fellows: Sequence[Task]) -> None:
        self.task = task
        self.columns = columns
        self.is_first = task is fellows[0]
        own_warps = max(_WARPS // len(fellows), 1)
        self.first_warp = fellows.index(task) * own_warps % _WARPS
        self.lines, self.depth, self.width = numbers((task.inner, task.depth, task.width))
        tiles = columns.own(self.width) // _TILE
        spans = math.ceil(self.depth / SPAN)
        warps_per_line = max(own_warps // self.lines, 1)
        warps_per_span = max(warps_per_line // spans, 1)
        self.at_once = min(math.ceil(tiles / warps_per_span), _MOST_TILES_AT_ONCE)
        chunks = math.ceil(tiles / self.at_once)
        self.parts = max(min(warps_per_line // chunks, spans), 1)
        dtype = task.result.buffer.type.dtype
        self.weight_bytes = spans * SPAN * tiles * _TILE * dtype.itemsize
        self.partial = Buffer("partial", Type(dtype, task.space, (self.parts, self.lines, self.width)))
        self.finish = self._finish()

    @property
    def left(self) -> Access:
        return self.task.operands[0]

    @property
    def weights(self) -> Access:
        return self.task.operands[1]

    def _finish(self) -> Kernel:
        task = self.task
        part_size = self.lines * self.width
        pitch = self.partial.type.size
        terms: list[Expression] = [
            Load(Access(self.partial, task.space, path=(), pitch=pitch, offset=n * part_size, strides=(self.width, 1)))
            for n in range(self.parts)
        ]
        terms += [Load(self._by_lines(addend)) for addend in task.operands[2:]]
        while len(terms) > 1:  # In pairs, as a tree.
            first, second, *rest = terms
            terms = [*rest, Apply("add", (first, second), self.partial.type.dtype)]
        nest = Nest((self.lines, self.width), [Assignment(self._by_lines(task.result), terms[0])])
        return Kernel(task.space, task.location, [nest])

    def _by_lines(self, matrix: Access) -> Access:
        return matrix.with_strides((matrix.strides[0] if self.lines > 1 else 0, 1))
