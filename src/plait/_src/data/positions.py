"""Saving how far a source has got, and finding that place again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from plait._src.base.arguments import whole_number
from plait._src.base.errors import DataError
from plait._src.data.minibatches import Cursor, Slot
from plait._src.data.timeline import Place, Timeline

POSITION = "minibatchSourcePosition"
_WINDOW = "sweep", "chunksBeforeWindow", "samplesBeforeWindow"
"""Where the position's window starts, which saves reading all the data before it."""


def state_of(cursor: Cursor) -> dict[str, Any]:
    place, slots, shown, _ = cursor
    # CNTK can resume from this only while every entry is a whole number.
    state: dict[str, Any] = {POSITION: place.position, **dict(zip(_WINDOW, place, strict=False))}
    if any(slots):
        state["slots"] = [[x.done, x.place.position, *x.place[:3]] if x else [] for x in slots]
        state["shown"] = list(shown)
    return state


def cursor_at(timeline: Timeline, state: Mapping[str, Any], is_truncated: bool) -> Cursor:
    saved = [list(map(int, slot)) for slot in state.get("slots", ())] if is_truncated else []
    slots: list[Slot | None] = [None] * len(saved)
    for n in sorted((n for n, slot in enumerate(saved) if slot), key=lambda n: saved[n][1]):
        place = timeline.settle(_seek(timeline, saved[n][1], saved[n][2:]))
        window, done = timeline.window(place), saved[n][0]
        if place.item >= window.size or not 0 <= done < window.counts[0][place.item]:
            raise DataError("the checkpoint is from a source with other data or settings")
        slots[n] = Slot(window, place, done)
    start = [state[key] for key in _WINDOW] if all(key in state for key in _WINDOW) else []
    shown = tuple(map(int, state.get("shown", ()))) if slots else ()
    if not all(0 <= n < len(slots) for n in shown):
        raise DataError("the checkpoint is from a source with other data or settings")
    return Cursor(_seek(timeline, state[POSITION], start), tuple(slots), shown, is_restored=True)


def _seek(timeline: Timeline, position: int, window: Sequence[int]) -> Place:
    start = Place(*(whole_number(n, "a checkpoint's window", least=0) for n in window[:3]))
    return timeline.seek(whole_number(position, POSITION, least=0), start)
