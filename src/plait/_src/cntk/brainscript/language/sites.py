"""Places in BrainScript's text, the chains of calls that lead to them, and errors that name both."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from plait._src.base.errors import PlaitError
from plait._src.cntk.brainscript.config.text import ConfigError, Position, Text
from plait._src.cntk.brainscript.config.values import nearest

_CALLS_SHOWN = 12


class Place(NamedTuple):
    text: Text
    offset: int
    is_library: bool = False

    @property
    def position(self) -> Position:
        return self.text.position(self.offset)

    def __str__(self) -> str:
        return str(self.position)


class Site:
    """A place, as reached through a chain of calls. If it is itself a call, `callee` is the function's name."""

    __slots__ = ("callee", "caller", "depth", "place", "user_place")

    def __init__(self, place: Place, caller: Site | None = None, callee: str = "") -> None:
        self.place, self.caller, self.callee = place, caller, callee
        self.depth: int = caller.depth + 1 if caller else 0
        self.user_place: Place = caller.user_place if caller and place.is_library else place

    def _calls(self) -> Iterator[Site]:
        site: Site | None = self
        while site is not None:
            if site.callee:
                yield site
            site = site.caller

    def chain(self) -> list[str]:
        """The calls, innermost first. The library's calls of its own functions are left out."""
        calls = [site for site in self._calls() if not site.place.is_library]
        repeats = groupby(f"in {site.callee}, called at {site.place}" for site in calls)
        lines = [line + f" ({count:,} times)" * (count > 1) for line, same in repeats if (count := len(list(same)))]
        if len(lines) > _CALLS_SHOWN:
            half = _CALLS_SHOWN // 2
            lines[half:-half] = [f"... and {len(lines) - _CALLS_SHOWN:,} more calls"]
        return lines

    def error(self, message: str, hint: str = "", notes: Iterable[str] = ()) -> ConfigError:
        return ConfigError(message, self.user_place.position, notes=[*notes, *self.chain()], hint=hint)

    def blame(self, error: PlaitError) -> None:
        """Give an error that knows nothing of BrainScript this place and its calls."""
        if not isinstance(error, ConfigError):
            error.notes += self.error("").notes


def suggestion(name: str, known: Iterable[str]) -> str:
    """A hint that names the likeliest of `known`, if any is like `name`."""
    close = nearest(name, (each for each in known if not each.startswith("_")), 0.7)
    return f"Did you mean {close!r}?" if close else ""
