"""What a back end reports of each call while a profile is being taken."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from plait._src.base.location import Location


class LineShare(NamedTuple):
    location: Location
    share: float


@dataclass(frozen=True, eq=False)
class TimedPart:
    """A kernel, a product or a host operation. A fused kernel's `lines` each come with their share of it."""

    name: str
    lines: tuple[LineShare, ...]
    is_update: bool
    loop: str | None
    """The loop that it runs in, which is named by its place in the program."""


class Timed(NamedTuple):
    part: TimedPart
    seconds: float
    operations: int
    """Of floating point: two for each term of a product, and one for each other function of an element."""


Listener = Callable[[float, float, list[Timed]], None]
"""It takes the times at which a call began and ended, by `perf_counter`, and its parts in order."""

listeners: list[Listener] = []
