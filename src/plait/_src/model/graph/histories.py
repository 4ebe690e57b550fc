"""The last frames that each delay saw, for sequences that continue in the next minibatch.

They pass from call to call through two host primitives outside the loop, with no gradient. That leaves the program free
of the batch's size, as sequences end or move between minibatches.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plait._src.base.errors import DataError
from plait._src.engine.ir.primitives.base import Primitive, Site
from plait._src.engine.ir.types import FLOAT32, NONE, Array, Space, Type
from plait._src.engine.runtime.batches import across_checkpoint


@dataclass(frozen=True)
class _History:
    """`frames` is (sequences, steps, *shape), oldest first. `present` is 0 where a sequence had not begun."""

    frames: Array
    present: Array


class Histories:
    """A call reads what the previous one kept and keeps its own apart, so running it twice changes nothing."""

    def __init__(self) -> None:
        self.continues: Mapping[Space, tuple[int, ...]] = {}
        """For the inputs' axes that have flags in this call, the former position of each sequence, or -1."""
        self._previous: dict[object, _History] = {}
        self._current: dict[object, _History] = {}
        self._is_restored = False

    def begin_call(self, continues: Mapping[Space, tuple[int, ...]]) -> None:
        if self._is_restored:
            continues = {space: tuple(max(n, across_checkpoint(n)) for n in each) for space, each in continues.items()}
        self.continues, self._previous, self._current, self._is_restored = continues, self._current, {}, False

    def saved(self, keys: Sequence[object]) -> list[list[Array]]:
        """For each of these delays, the arrays that the last call kept, if any."""
        return [[kept.frames, kept.present] if (kept := self._current.get(key)) else [] for key in keys]

    def restore(self, keys: Sequence[object], saved: Sequence[Sequence[Array]]) -> None:
        self._current = {key: _History(*arrays) for key, arrays in zip(keys, saved, strict=False) if arrays}
        self._is_restored = bool(self._current)

    def keep(self, key: object, history: _History) -> None:
        self._current[key] = history

    def recall(self, delay: CarriedDelay, at: Site) -> _History:
        """The history of each sequence in this call."""
        former, shape = np.array(self.continues[delay.source], np.intp), at.geometry.sizes(delay.type.shape)
        size = len(former), delay.steps
        result = _History(np.zeros((*size, *shape), delay.type.dtype), np.zeros(size, delay.type.dtype))
        if not len(continued := np.flatnonzero(former >= 0)):
            return result
        if (kept := self._previous.get(delay.key)) is None:
            raise DataError(
                f"sequence {continued[0]} is marked as continued, but the previous call kept no state for it",
                at=at.location,
                hint="Pass seq_starts with every minibatch of the run, and True for each sequence in the first.",
            )
        if former.max() >= len(kept.frames) or kept.frames.shape[2:] != shape:
            raise DataError(
                f"sequence {former.argmax()} of shape {shape} cannot continue the previous minibatch,"
                f" which had {len(kept.frames)} sequences of shape {kept.frames.shape[2:]}",
                at=at.location,
            )
        result.frames[continued] = kept.frames[former[continued]]
        result.present[continued] = kept.present[former[continued]]
        return result


@dataclass(frozen=True)
class CarriedDelay:
    """A delay of `steps` on a value of this `type`, whose axis is or derives from an input's axis `source`."""

    histories: Histories
    key: object
    steps: int
    type: Type
    source: Space


@dataclass(frozen=True)
class Recall(Primitive):
    """At a delay's first frames, what it reads from earlier minibatches; or with `is_mask`, 1 where there is any."""

    delay: CarriedDelay = field(repr=False)
    is_mask: bool
    is_row_local = False

    def result_type(self, *operands: Type) -> Type:
        return self.delay.type.with_shape(()) if self.is_mask else self.delay.type

    def evaluate(self, site: Site, *operands: Any) -> Array:
        history, layout = self.delay.histories.recall(self.delay, site), site.geometry.layout(site.type.space)
        result, early = (
            np.zeros(site.shape, site.type.dtype),
            slice(layout.starts[min(self.delay.steps, layout.longest)]),
        )
        result[early] = (history.present if self.is_mask else history.frames)[layout.owner[early], layout.time[early]]
        return result


@dataclass(frozen=True)
class Keep(Primitive):
    """Keeps its operand's last frames for the next call. The result is a zero, to assign somewhere."""

    delay: CarriedDelay = field(repr=False)
    is_row_local = False

    def result_type(self, *operands: Type) -> Type:
        return Type(FLOAT32, NONE, ())

    def evaluate(self, site: Site, *operands: Any) -> Array:
        delay = self.delay
        before, layout = delay.histories.recall(delay, site), site.geometry.layout(delay.type.space)
        sequence, time = np.arange(len(layout.key))[:, None], layout.lengths[:, None] + np.arange(-delay.steps, 0)
        # A negative time is a frame of an earlier minibatch, counted from the end of its history.
        earlier, rows = np.minimum(time, -1), layout.row(sequence, time)
        frames, present = before.frames[sequence, earlier], before.present[sequence, earlier]
        frames[rows >= 0], present[rows >= 0] = operands[0][rows[rows >= 0]], 1
        delay.histories.keep(delay.key, _History(frames, present))
        return np.zeros(1, FLOAT32)
