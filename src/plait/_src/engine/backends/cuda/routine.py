"""A kernel, with its arguments and the grid that suits it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from plait._src.engine.backends.arguments import Argument
from plait._src.engine.backends.cuda.cards import BLOCK
from plait._src.engine.ir.geometry import Geometry

TEAM_ROWS = 256
"""How many teams can have rows of their own in a buffer, as the CPU's threads do."""
EXCHANGE_BYTES = 64
"""Of shared memory, through which the warps of a block combine their parts of a reduction."""

Grid = Callable[[int, Geometry], tuple[int, int]]
"""From the number of rows to the blocks along each axis."""


@dataclass(frozen=True)
class Routine:
    """`body` is a kernel's. One that needs a `header` is the library's, and is compiled apart from any program."""

    body: str
    arguments: list[Argument]
    grid: Grid
    shared_bytes: int = EXCHANGE_BYTES
    header: str | None = None
    threads: int = BLOCK
    at_once: int = 1
    """How many blocks of a library's kernel must find registers on one multiprocessor."""
