"""Keeping packed weights from call to call, where packing them would be much of a call's work.

The sums are the same to the bit with and without a kept copy.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from plait._src.engine.backends.arena import address_of, aligned_empty
from plait._src.engine.backends.arguments import ManifestLayout, Word
from plait._src.engine.backends.cpu.preparation import Pack
from plait._src.engine.backends.stores import Store
from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.schedule import Schedule
from plait._src.engine.compiler.tasks import Multiply
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import DType

_SMALLEST = 1 << 14
"""In elements. Fewer are packed in about the time that Python takes to find a copy."""
_MOST_ROWS = 1024
"""With more, packing is too small a part of the work to be worth a second copy of the weights."""
_PATIENCE = 2
"""The calls that must find weights unchanged before a copy is made. Those in training never get one."""


def words_of(packed: Buffer) -> tuple[Word, Word]:
    """The address of the kept copy or else 0, and whether that copy is already filled."""
    return Word(packed, "kept"), Word(packed, "is filled")


class Candidate(NamedTuple):
    """A pack whose result may be worth keeping."""

    pack: Pack
    position: int
    """Of the weights among the inputs."""
    key: Hashable
    """Tells this copy from others of the same weights."""
    size: int
    rows: Extent
    """Of all the products that read it."""
    address_slot: int
    filled_slot: int


class KeptWeights:
    """The packs of one schedule that read an input which it does not overwrite."""

    def __init__(self, schedule: Schedule, layout: ManifestLayout) -> None:
        self._candidates = []
        rows: defaultdict[Buffer, Extent] = defaultdict(int)
        for task in schedule.tasks():
            if isinstance(task, Multiply):
                rows[task.operands[1].buffer] += task.space.rows * task.inner
        overwritten = set(schedule.updates.values())
        steady = {buffer: n for n, buffer in enumerate(schedule.inputs) if buffer not in overwritten}
        packs = [step for step in schedule.steps if isinstance(step, Pack)]
        for pack in packs:
            source = pack.operands[0]
            packed = pack.result.buffer
            key = (source.offset, *source.strides, pack.depth, pack.width)
            size = packed.type.size
            is_fixed = all(isinstance(extent, int) for extent in key)
            if source.buffer in steady and is_fixed and isinstance(size, int) and size >= _SMALLEST:
                position = steady[source.buffer]
                address_slot, filled_slot = (layout.slots[word] for word in words_of(packed))
                self._candidates.append(Candidate(pack, position, key, size, rows[packed], address_slot, filled_slot))

    def wanted_for(self, geometry: Geometry) -> list[Candidate]:
        return [candidate for candidate in self._candidates if geometry.size(candidate.rows) <= _MOST_ROWS]


class PackedCopy:
    """The call that first reads it also fills it. Until that has ended, another call makes its own."""

    def __init__(self, size: int, dtype: DType) -> None:
        self.array = aligned_empty((size,), dtype)
        self.address = address_of(self.array)
        self.is_filled = False


def lend(candidates: Sequence[Candidate], inputs: Sequence[Any], words: Any) -> list[PackedCopy]:
    """Point a manifest's words at the copies that exist or are now due. A memo holds a copy, or else a count of calls.

    The caller holds the copies while it runs, and then marks them as filled.
    """
    loans = []
    for pack, position, key, size, _, address_slot, filled_slot in candidates:
        weights = inputs[position]
        memo = weights.packed() if isinstance(weights, Store) else None
        found = None if memo is None else memo.get(key, 0)
        if isinstance(found, PackedCopy) and found.is_filled:
            words[address_slot] = found.address
            words[filled_slot] = 1
            loans.append(found)
            continue
        words[address_slot] = 0
        words[filled_slot] = 0
        if memo is None:
            continue
        if isinstance(found, int) and found < _PATIENCE:
            memo[key] = found + 1
        else:
            copy = PackedCopy(size, pack.result.buffer.type.dtype)
            memo[key] = copy
            words[address_slot] = copy.address
            loans.append(copy)
    return loans
