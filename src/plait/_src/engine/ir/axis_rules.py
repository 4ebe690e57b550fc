"""Rules by which one sequence axis derives from another, or from data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from plait._src.base.errors import DataError
from plait._src.base.location import NOWHERE, Location
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import Array, Space

if TYPE_CHECKING:
    from plait._src.engine.ir.geometry import Geometry


class AxisRule:
    """How an axis gets its lengths, and which of its parent's frames each of its own came from."""

    reads_data: ClassVar[bool] = False
    """If so, a `DefineAxis` node supplies the data, and the program is cut there."""
    repeats_frames: ClassVar[bool] = False
    """Whether several of its frames may come from one of the parent's."""

    def derive(self, geometry: Geometry, space: Space, data: Array | None) -> tuple[Array, Array | None]:
        """The new lengths, and the parent's step for each new frame, end to end (None: the same step)."""
        raise NotImplementedError

    def lengths_alone(self, geometry: Geometry, space: Space) -> list[int] | None:
        """The new lengths, if they are much quicker to find without the steps."""
        return None


def steps_within(lengths: Array) -> Array:
    """0, 1, ... for each sequence in turn."""
    begins = np.cumsum(lengths) - lengths
    return np.arange(lengths.sum()) - np.repeat(begins, lengths)


@dataclass(frozen=True)
class Sliced(AxisRule):
    """The frames `begin:end:stride` of each sequence, with Python's meaning for the bounds."""

    begin: int | None
    end: int | None
    stride: int = 1

    def derive(self, geometry: Geometry, space: Space, data: Array | None) -> tuple[Array, Array]:
        assert space.parent is not None
        kept = [range(n)[self.begin : self.end : self.stride] for n in geometry.layout(space.parent).key]
        lengths = np.array([len(steps) for steps in kept], np.int64)
        first = np.array([steps.start for steps in kept], np.int64)
        return lengths, np.repeat(first, lengths) + self.stride * steps_within(lengths)

    def lengths_alone(self, geometry: Geometry, space: Space) -> list[int]:
        assert space.parent is not None
        return [len(range(n)[self.begin : self.end : self.stride]) for n in geometry.layout(space.parent).key]


@dataclass(frozen=True)
class Uniform(AxisRule):
    """Every sequence has the same length."""

    length: Extent

    def derive(self, geometry: Geometry, space: Space, data: Array | None) -> tuple[Array, None]:
        return np.full(geometry.size(space.batch.rows), geometry.size(self.length)), None


@dataclass(frozen=True)
class Measured(AxisRule):
    """The data holds each sequence's length, which may not exceed `limit`."""

    limit: Extent
    location: Location = field(default=NOWHERE, compare=False)
    reads_data = True

    def derive(self, geometry: Geometry, space: Space, data: Array | None) -> tuple[Array, None]:
        assert data is not None
        lengths = data.reshape(-1)
        limit = geometry.size(self.limit)
        fits = (lengths >= 0) & (lengths <= limit)
        if not fits.all():
            raise DataError(f"a sequence length of {lengths[~fits][0]:g} is outside 0 to {limit}", at=self.location)
        return lengths.astype(np.int64), None


@dataclass(frozen=True)
class Repeated(AxisRule):
    """Each frame appears as often as the data says. Fractions carry over to the following frames."""

    location: Location = field(default=NOWHERE, compare=False)
    reads_data = True
    repeats_frames = True

    def derive(self, geometry: Geometry, space: Space, data: Array | None) -> tuple[Array, Array]:
        assert data is not None and space.parent is not None
        parent = geometry.layout(space.parent)
        wanted = parent.end_to_end(data.reshape(-1)).astype(np.float64)
        check_counts(wanted, self.location)
        counts = np.zeros(parent.rows, np.int64)
        ends = np.cumsum(parent.lengths)
        begins = ends - parent.lengths
        for begin, end in zip(begins, ends, strict=True):
            wanted_so_far = whole_frames(np.cumsum(wanted[begin:end]), data.dtype)
            # A negative count cannot take back frames that have appeared.
            made_so_far = np.maximum.accumulate(wanted_so_far.clip(min=0))
            counts[begin:end] = np.diff(made_so_far, prepend=0)
        totals = np.concatenate([[0], np.cumsum(counts)])
        lengths = totals[ends] - totals[begins]
        return lengths, np.repeat(steps_within(parent.lengths), counts)


def check_counts(counts: Array, at: Location | None = None) -> None:
    if not (np.abs(counts) < 2**31).all():
        raise DataError("a count of frames to keep is NaN or absurdly large", at=at)


def whole_frames(totals: Array, precision: np.dtype[Any]) -> Array:
    """Running totals of counts, rounded up but for their error: ten times 1.2 in float32 is a hair over 12."""
    error = np.minimum(totals * np.finfo(precision).eps, 0.5)
    return np.asarray(np.ceil(totals - error), np.int64)
