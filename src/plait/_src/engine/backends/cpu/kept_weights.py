"""Keeping packed weights from call to call, where packing them would be much of a call's work."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from plait._src.engine.backends.arena import address_of, aligned_empty
from plait._src.engine.backends.arguments import FrameLayout, Word
from plait._src.engine.backends.cpu.preparation import Pack
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.backends.stores import Store
from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.schedule import Schedule
from plait._src.engine.compiler.tasks import Multiply
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import Array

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
    pack: Pack
    position: int
    """Of the weights among the inputs."""
    key: Hashable
    size: int
    rows: Extent
    slots: tuple[int, ...]


class KeptWeights:
    """The packs of one schedule that read an input which it does not overwrite."""

    def __init__(self, schedule: Schedule, layout: FrameLayout, target: Target) -> None:
        self._target, self._candidates = target, []
        rows: defaultdict[Buffer, Extent] = defaultdict(int)
        for task in schedule.tasks():
            if isinstance(task, Multiply):
                rows[task.operands[1].buffer] += task.space.rows * task.inner
        overwritten = set(schedule.updates.values())
        steady = {buffer: n for n, buffer in enumerate(schedule.inputs) if buffer not in overwritten}
        for pack in (step for step in schedule.steps if isinstance(step, Pack)):
            source, packed = pack.operands[0], pack.result.buffer
            key, size = (source.offset, *source.strides, pack.depth, pack.width), packed.type.size
            is_fixed = all(isinstance(extent, int) for extent in key)
            if source.buffer in steady and is_fixed and isinstance(size, int) and size >= _SMALLEST:
                slots = tuple(layout.slots[word] for word in words_of(packed))
                self._candidates.append(Candidate(pack, steady[source.buffer], key, size, rows[packed], slots))

    def wanted_for(self, geometry: Geometry) -> list[Candidate]:
        return [x for x in self._candidates if geometry.size(x.rows) <= _MOST_ROWS and not self._is_direct(x, geometry)]

    def _is_direct(self, candidate: Candidate, geometry: Geometry) -> bool:
        """A single tile's rows read weights where they lie. Reading a copy instead would round the sums otherwise."""
        pack = candidate.pack
        return pack.operands[0].strides[1] == 1 and geometry.size(pack.only_height) <= self._target.tile_rows


class Loan(NamedTuple):
    """A packed copy that a call reads. If it is new, the call fills it, and only then does it go into the memo."""

    copy: Array
    memo: dict[Hashable, Any]
    key: Hashable


def lend(candidates: Sequence[Candidate], inputs: Sequence[Any], words: Array) -> list[Loan]:
    """Point a frame's words at the copies that exist or are now due. A memo holds a copy, or else a count of calls."""
    loans = []
    for pack, position, key, size, _, (address_slot, filled_slot) in candidates:
        words[address_slot] = words[filled_slot] = 0
        weights = inputs[position]
        if not isinstance(weights, Store) or (memo := weights.packed()) is None:
            continue
        if not isinstance(found := memo.get(key, 0), int):
            words[filled_slot] = 1
        elif found < _PATIENCE:
            memo[key] = found + 1
            continue
        else:
            found = aligned_empty((size,), pack.result.buffer.type.dtype)
        words[address_slot] = address_of(found)
        loans.append(Loan(found, memo, key))
    return loans
