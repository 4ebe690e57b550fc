"""Which sequences make up each minibatch of an epoch."""

from __future__ import annotations

import abc
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from plait._src.base.arguments import whole_number
from plait._src.base.errors import DataError
from plait._src.cntk.brainscript.config.values import Schedule
from plait._src.data.minibatches import Choice, Cursor, Piece, choose_truncated, choose_whole
from plait._src.data.positions import cursor_at, state_of
from plait._src.data.timeline import Place, Timeline, Window
from plait._src.engine.ir.types import Array

_State = TypeVar("_State")


@dataclass(frozen=True)
class Batching:
    """How a reader fills its minibatches."""

    parallel: Schedule[int]
    """How many sequences a minibatch holds in each epoch; 0 is as many as fit."""
    is_truncated: bool
    truncation_length: int
    size_is_length: bool
    """Whether the configuration gives the length of the pieces as the size of a minibatch."""
    drops_short: bool
    """Whether only full minibatches are wanted, which may then span two sweeps."""


class Epoch(NamedTuple):
    number: int
    minibatch_size: int
    samples: int
    """0 is the rest of the sweep."""
    workers: int
    worker: int

    def limits(self, start: Place) -> tuple[float, float]:
        """The sweep and the position at which it ends. A sequence belongs to the epoch in which it starts."""
        if self.samples:
            return math.inf, (start.position // self.samples + 1) * self.samples
        return start.sweep + 1, math.inf


class Order(abc.ABC, Generic[_State]):
    """States never change, so that a reader can work ahead of the position that it reports."""

    def __init__(self, timeline: Timeline, batching: Batching) -> None:
        self.timeline, self.batching = timeline, batching

    @abc.abstractmethod
    def choices(self, state: _State, epoch: Epoch) -> Iterator[tuple[Choice | None, _State]]:
        """Each minibatch, and the state after it. None stands for one that is passed over."""

    @abc.abstractmethod
    def state_at(self, place: Place) -> _State: ...

    @abc.abstractmethod
    def save(self, state: _State) -> dict[str, Any]: ...

    @abc.abstractmethod
    def restore(self, saved: Mapping[str, Any]) -> _State: ...

    def lift_limits(self) -> None:
        self.timeline.sweeps = self.timeline.samples = math.inf


class Consecutive(Order[Cursor]):
    """Sequences as they come."""

    def choices(self, state: Cursor, epoch: Epoch) -> Iterator[tuple[Choice | None, Cursor]]:
        timeline, batching = self.timeline, self.batching
        sweeps, samples = epoch.limits(state.place)
        while any(state.slots) or (state.place.sweep < sweeps and state.place.position < samples):
            crosses = batching.drops_short or batching.is_truncated
            timeline.sweeps, timeline.samples = sweeps if crosses else state.place.sweep + 1, samples
            choice = self._choose(state, epoch)
            taken = choice.cursor.place.position - state.place.position
            is_dropped = batching.drops_short and taken < epoch.minibatch_size
            is_empty = not taken and not any(state.slots)
            state = choice.cursor
            yield None if is_dropped or is_empty else choice, state

    def _choose(self, state: Cursor, epoch: Epoch) -> Choice:
        size, parallel = epoch.minibatch_size, self.batching.parallel[epoch.number]
        share = epoch.workers, epoch.worker
        if not self.batching.is_truncated:
            return choose_whole(self.timeline, state, 0 if parallel else size, *share, least=parallel or 1)
        if self.batching.size_is_length:
            return choose_truncated(self.timeline, state, size * parallel, *share, size)
        return choose_truncated(self.timeline, state, size, *share, self.batching.truncation_length)

    def state_at(self, place: Place) -> Cursor:
        return Cursor(place)

    def save(self, state: Cursor) -> dict[str, Any]:
        return state_of(state)

    def restore(self, saved: Mapping[str, Any]) -> Cursor:
        return cursor_at(self.timeline, saved, self.batching.is_truncated)


class _Progress(NamedTuple):
    place: Place
    """The start of the window, but with the position that has been reached."""
    taken: Mapping[int, int]
    """How many of the window's sequences of each length have been given out."""
    done: int = 0
    """The steps given out of the sequences that come next, if they are being cut."""


class EqualLengths(Order[_Progress]):
    """The earliest sequence that is left, with the following ones of its length."""

    _sorted: tuple[Window, dict[int, Array]] | None = None

    def choices(self, state: _Progress, epoch: Epoch) -> Iterator[tuple[Choice | None, _Progress]]:
        self.timeline.sweeps, self.timeline.samples = sweeps, samples = epoch.limits(state.place)
        parallel = self.batching.parallel[epoch.number]
        while state.done or (state.place.sweep < sweeps and state.place.position < samples):
            window = self.timeline.window(place := self.timeline.settle(state.place))
            queues = self._queues(window)
            heads = {
                length: queue[n] for length, queue in queues.items() if (n := state.taken.get(length, 0)) < len(queue)
            }
            if not heads:
                state = _Progress(self.timeline.advance(place, window.size), {})
                yield None, state
                continue
            length = min(heads, key=heads.__getitem__)
            if state.done >= length:
                raise DataError("the checkpoint is from a reader with other data or settings")
            first = state.taken.get(length, 0)
            # CNTK counts a sentence's last word too, which is no sample, and keeps below the size.
            fitting = max((epoch.minibatch_size - 1) // (length + 1), 1)
            items = queues[length][first : first + (parallel or fitting)]
            steps = min(
                length - state.done, epoch.minibatch_size if parallel and self.batching.is_truncated else length
            )
            choice = _part(window, items[epoch.worker :: epoch.workers], state.done, steps, length)
            if state.done + steps < length:
                state = _Progress(place, state.taken, state.done + steps)
            else:
                place = place._replace(position=place.position + length * len(items))
                state = _Progress(place, {**state.taken, length: first + len(items)})
                if sum(state.taken.values()) == window.size:
                    state = _Progress(self.timeline.advance(place, window.size), {})
            yield choice, state

    def _queues(self, window: Window) -> dict[int, Array]:
        """The window's items of each length, in order."""
        if self._sorted is None or self._sorted[0] is not window:
            order = np.argsort(window.counts[0], kind="stable")
            lengths, starts = np.unique(window.counts[0][order], return_index=True)
            self._sorted = window, dict(zip(lengths.tolist(), np.split(order, starts)[1:], strict=True))
        return self._sorted[1]

    def state_at(self, place: Place) -> _Progress:
        queues = self._queues(self.timeline.window(place)) if place.item else {}
        taken = {length: int(queue.searchsorted(place.item)) for length, queue in queues.items()}
        return _Progress(place._replace(item=0), taken)

    def save(self, state: _Progress) -> dict[str, Any]:
        taken = {"lengths": list(state.taken), "taken": list(state.taken.values()), "done": state.done}
        return {**state_of(Cursor(state.place)), "place": list(state.place), **taken}

    def restore(self, saved: Mapping[str, Any]) -> _Progress:
        if "taken" not in saved or saved["place"][1] >= self.timeline.corpus.chunks:  # The reader or data has changed.
            return self.state_at(cursor_at(self.timeline, saved, False).place)
        place, lengths, taken, (done,) = (
            [whole_number(n, "a part of the reader's position", least=0) for n in numbers]
            for numbers in (saved["place"], saved["lengths"], saved["taken"], [saved["done"]])
        )
        return _Progress(Place(*place)._replace(item=0), dict(zip(lengths, taken, strict=True)), done)


class Restarting(Order[_State]):
    """Each epoch starts a sweep, and ends with it, or with the minibatch that exceeds its size in sequences."""

    def __init__(self, order: Order[_State]) -> None:
        super().__init__(order.timeline, order.batching)
        self._order = order

    def choices(self, state: _State, epoch: Epoch) -> Iterator[tuple[Choice | None, _State]]:
        self.lift_limits()
        start, left = self.state_at(Place(sweep=epoch.number)), epoch.samples or math.inf
        # Every worker counts the whole minibatch, so that all stop together.
        for choice, after in self._order.choices(start, epoch._replace(samples=0, workers=1, worker=0)):
            if choice is None:
                continue
            numbers = np.arange(sum(len(piece.items) for piece in choice.pieces))
            yield choice.without(numbers[numbers % epoch.workers != epoch.worker]), after
            left -= len(numbers)
            if left < 0:
                return

    def state_at(self, place: Place) -> _State:
        return self._order.state_at(place)

    def save(self, state: _State) -> dict[str, Any]:
        return self._order.save(state)

    def restore(self, saved: Mapping[str, Any]) -> _State:
        return self._order.restore(saved)


def _part(window: Window, items: Array, first: int, steps: int, length: int) -> Choice:
    """Some steps of sequences that have one length."""
    if steps == length:
        return Choice([Piece(window, items)] if len(items) else [], False, Cursor())
    piece = Piece(window, items, (np.full(len(items), first), np.full(len(items), steps)))
    continues = tuple(range(len(items))) if first else (-1,) * len(items)
    return Choice([piece] if len(items) else [], False, Cursor(), continues)
