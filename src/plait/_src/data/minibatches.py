"""Choosing the sequences of a minibatch, and packing them."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from plait._src.base.errors import DataError
from plait._src.data.reader import Stream, Unreadable
from plait._src.data.shares import owners
from plait._src.data.timeline import Place, Timeline, Window
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.batches import OF_SEQUENCES, Batch, across_checkpoint, in_layout
from plait._src.engine.runtime.sparse_rows import runs, stack_rows


class Slot(NamedTuple):
    """A sequence of which `done` steps have been given out."""

    window: Window
    place: Place
    done: int


class Cursor(NamedTuple):
    """How far a source has got. With truncation, `shown` is the slots whose sequences the last minibatch held."""

    place: Place = Place()
    slots: tuple[Slot | None, ...] = ()
    shown: tuple[int, ...] = ()
    is_restored: bool = False


class Piece(NamedTuple):
    """Items of one window; with truncation, the `steps` (first, count) of each."""

    window: Window
    items: Array
    steps: tuple[Array, Array] | None = None


@dataclass(frozen=True)
class Choice:
    pieces: list[Piece]
    ends_sweep: bool
    cursor: Cursor
    continues: tuple[int, ...] | None = None

    def without(self, dropped: Array) -> Choice:
        """Leave out the sequences at these positions of the minibatch."""
        pieces, start = [], 0
        for window, items, steps in self.pieces:
            kept = ~np.isin(start + np.arange(len(items)), dropped)
            start += len(items)
            if kept.any():
                pieces.append(Piece(window, items[kept], steps and (steps[0][kept], steps[1][kept])))
        continues = self.continues and tuple(np.delete(self.continues, dropped).tolist())
        return replace(self, pieces=pieces, continues=continues)


def choose_whole(timeline: Timeline, cursor: Cursor, size: int, partitions: int, partition: int, least: int) -> Choice:
    """As many sequences as fit, and at least `least`."""
    place, pieces, taken = cursor.place, [], 0
    limit = place.position + size
    while not timeline.has_ended(place := timeline.settle(place)):
        window, first = timeline.window(place), place.item
        fitting = int(window.elapsed.searchsorted(limit - place.origin, "right")) - 1
        end = min(max(fitting, first + least - taken, first), window.size)
        if timeline.samples < place.origin + int(window.elapsed[end]):
            end = int(window.elapsed.searchsorted(timeline.samples - place.origin))
        if end > first:
            pieces.append(Piece(window, np.arange(first, end)))
        taken += end - first
        place = timeline.advance(place, end)
        if end < window.size or (place.position >= limit and taken >= least):
            break
    choice = Choice(pieces, place.sweep > cursor.place.sweep, Cursor(place))
    if partitions == 1 or not pieces:
        return choice
    lengths = np.concatenate([window.elapsed[items + 1] - window.elapsed[items] for window, items, _ in pieces])
    return choice.without(np.flatnonzero(owners(lengths, partitions) != partition))


def choose_truncated(
    timeline: Timeline, cursor: Cursor, size: int, partitions: int, partition: int, steps: int
) -> Choice:
    """The next steps of the sequence in each slot. A slot whose sequence has ended takes the next one."""
    place, width = cursor.place, max(size // steps, partitions)
    slots = [*cursor.slots, *[None] * (width - len(cursor.slots))]
    for n in range(width):
        waiting = next((m for m in range(width, len(slots)) if slots[m]), None) if slots[n] is None else None
        if waiting is not None:  # The minibatches have become smaller.
            slots[n], slots[waiting] = slots[waiting], None
        elif slots[n] is None and not timeline.has_ended(place := timeline.settle(place)):
            slots[n] = Slot(timeline.window(place), place, 0)
            place = timeline.advance(place, place.item + 1)
    earlier = {id(cursor.slots[n]): position for position, n in enumerate(cursor.shown) if cursor.slots[n]}
    shown = {n: slot for n, slot in enumerate(slots[:width]) if slot and n % partitions == partition}
    continues = tuple(earlier.get(id(slot), -1) for slot in shown.values())
    if cursor.is_restored:
        continues = tuple(map(across_checkpoint, continues))
    pieces = _pieces(list(shown.values()), steps)
    slots[:width] = [
        slot._replace(done=slot.done + steps) if slot and _steps_left(slot) > steps else None for slot in slots[:width]
    ]
    after = Cursor(place, tuple(slots), tuple(shown))
    ends_sweep = _oldest_sweep(after) > _oldest_sweep(cursor)
    return Choice(pieces, ends_sweep, after, continues)


def _steps_left(slot: Slot) -> int:
    return int(slot.window.counts[0][slot.place.item]) - slot.done


def _oldest_sweep(cursor: Cursor) -> int:
    return min([cursor.place.sweep, *(slot.place.sweep for slot in cursor.slots if slot)])


def _pieces(slots: list[Slot], steps: int) -> list[Piece]:
    pieces = []
    for window, group in itertools.groupby(slots, lambda slot: slot.window):
        items, done, left = np.array([(slot.place.item, slot.done, _steps_left(slot)) for slot in group]).T
        pieces.append(Piece(window, items, (done, np.minimum(left, steps))))
    return pieces


def pack_streams(streams: list[Stream], choice: Choice) -> list[Batch]:
    """A batch for each stream, or none if no sequence is left after the unreadable ones."""
    while choice.pieces:
        try:
            return [_pack(stream, n, choice) for n, stream in enumerate(streams)]
        except Unreadable as fault:
            choice = choice.without(np.array(fault.positions))
    return []


def _pack(stream: Stream, number: int, choice: Choice) -> Batch:
    spans = [_spans(piece, number) for piece in choice.pieces]
    layout = Layout.of(np.concatenate([counts for _, counts in spans]))
    parts: list[Any] = []
    # Where one piece holds everything, its rows are fetched in their packed order, and so are copied only once.
    direct, before = len(spans) == 1 and not stream.is_slow_to_finish, 0
    for (window, items, _), (firsts, counts) in zip(choice.pieces, spans, strict=True):
        if layout.longest == 1 and layout.rows == len(layout.key):
            rows = firsts
        else:
            rows = firsts[layout.owner] + layout.time if direct else runs(firsts, counts)
        try:
            parts.append(stream.finish(window.table.columns[number], rows, window.seed, window.firsts[0][items]))
        except Unreadable as fault:
            raise Unreadable([before + n for n in fault.positions]) from None
        before += len(items)
    if len(shapes := {part.shape[1:] for part in parts}) > 1:
        raise DataError(f"the samples of {stream.name!r} in one minibatch have different shapes: {sorted(shapes)}")
    rows = parts[0] if direct else in_layout(stack_rows(parts), layout)
    return Batch(rows, stream.shape if stream.is_sparse else rows.shape[1:], OF_SEQUENCES, layout, choice.continues)


def _spans(piece: Piece, number: int) -> tuple[Array, Array]:
    firsts = piece.window.firsts[number][piece.items]
    if piece.steps is None:
        return firsts, piece.window.counts[number][piece.items]
    return firsts + piece.steps[0], piece.steps[1]
