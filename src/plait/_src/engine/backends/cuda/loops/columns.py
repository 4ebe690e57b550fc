"""Dividing a state's columns among the blocks of an ensemble, and the part of a product that each block then has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from plait._src.engine.backends.cuda.cards import BLOCK
from plait._src.engine.backends.cuda.passes import WARP, scatters
from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.expressions import Apply, Expression, Load
from plait._src.engine.compiler.sweeps.slicing import numbers
from plait._src.engine.compiler.tasks import Assignment, Kernel, Multiply, Nest, Task
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import Type

SEQUENCES = 16
"""Those that an ensemble with products takes at a time: the height of a tensor core's tile."""

_TILE, _SPAN, _MOST_TILES_AT_ONCE = 8, 16, 8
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
        return numbers((extent,))[0] // self.period * self.share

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
        stores = [store for nest in kernel.nests for store in nest.assignments]
        if any(store.fresh or scatters(store) for store in stores):
            return False
        passed_on = {x.buffer for x in kernel.writes}.intersection(x.buffer for x in kernel.reads)
        return all(self.keep_to(x) for x in (*kernel.reads, *kernel.writes) if x.buffer in passed_on)


class KeptProduct:
    """A product whose weights stay in shared memory. The sizes are those of its namesake in `kept_products.cuh`.

    The warps divide the depth too, so that all are busy however few columns a block has. They leave their sums in
    `partial`, and the kernel `finish` adds those up. Products that run side by side, its `fellows`, divide the warps.
    """

    def __init__(self, task: Multiply, columns: Columns, fellows: Sequence[Task]) -> None:
        self.task, self.columns, self.is_first = task, columns, task is fellows[0]
        own_warps = max(_WARPS // len(fellows), 1)
        self.first_warp = fellows.index(task) * own_warps % _WARPS
        self.lines, self.depth, self.width = numbers((task.inner, task.depth, task.width))
        tiles, spans = columns.own(self.width) // _TILE, math.ceil(self.depth / _SPAN)
        warps = max(own_warps // self.lines, 1)
        self.at_once = min(math.ceil(tiles / max(warps // spans, 1)), _MOST_TILES_AT_ONCE)
        self.parts = max(min(warps // math.ceil(tiles / self.at_once), spans), 1)
        dtype = task.result.buffer.type.dtype
        self.weight_bytes = spans * _SPAN * tiles * _TILE * dtype.itemsize
        self.partial = Buffer("partial", Type(dtype, task.space, (self.parts, self.lines, self.width)))
        self.finish = self._finish()

    def _finish(self) -> Kernel:
        task, strides = self.task, (self.width, 1)
        size = self.partial.type.size
        offsets = range(0, self.parts * self.lines * self.width, self.lines * self.width)
        terms: list[Expression] = [Load(Access(self.partial, task.space, (), size, x, strides)) for x in offsets]
        terms += [Load(self._by_lines(addend)) for addend in task.operands[2:]]
        while len(terms) > 1:
            terms = [*terms[2:], Apply("add", tuple(terms[:2]), self.partial.type.dtype)]
        nest = Nest((self.lines, self.width), [Assignment(self._by_lines(task.result), terms[0])])
        return Kernel(task.space, task.location, [nest])

    def _by_lines(self, matrix: Access) -> Access:
        return matrix.with_strides((matrix.strides[0] if self.lines > 1 else 0, 1))
