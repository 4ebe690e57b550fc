"""Phrases that the error messages of every layer share."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterable

_LONGEST_QUOTATION = 60
# Comparing spellings is slow, and a file may hold any number of names of any length.
_LONGEST_COMPARED = 100
_MOST_COMPARED = 2000


def excerpt(text: str | bytes) -> str:
    """A user's text, quoted and cut to a length that suits a message."""
    start = text[:_LONGEST_QUOTATION]
    shown = start if isinstance(start, str) else start.decode(errors="replace")
    return repr(shown + "..." * (len(text) > _LONGEST_QUOTATION))


def similar_names(name: str, candidates: Iterable[str], most: int = 1, cutoff: float = 0.6) -> list[str]:
    """The candidates that `name` may be a misspelling of, the likeliest first."""
    by_start = {other[:_LONGEST_COMPARED]: other for other in itertools.islice(candidates, _MOST_COMPARED)}
    return [by_start[start] for start in difflib.get_close_matches(name[:_LONGEST_COMPARED], by_start, most, cutoff)]


def how_to_install(extra: str) -> str:
    # Of the ways to write the brackets, only double quotes suit zsh, bash and cmd alike.
    return f'Run: pip install "plait[{extra}]"'
