"""Where the time of compiled programs goes: by source line and by kernel, as a table and as a trace."""

from __future__ import annotations

import json
import linecache
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any, Literal, NamedTuple

from plait._src.base.errors import ArgumentError, entry_point
from plait._src.base.files import FilePath
from plait._src.base.location import Location
from plait._src.base.outputs import replacing
from plait._src.engine.backends import timing

_MOST_EVENTS = 200_000
"""In a trace. Later calls still count in the tables."""
_WIDEST_TEXT = 60


class ProfileRow(NamedTuple):
    """The time of one source line or one kernel, in one phase.

    Attributes:
        where: The file and line.
        what: The line's text, or the kernel's name.
        phase: "forward", "backward" or "update".
        seconds: The time in all calls together.
        gflops: The rate achieved, in billions of operations a second, or 0 if none were counted.
    """

    where: str
    what: str
    phase: str
    seconds: float
    gflops: float


def _phase(part: timing.TimedPart, location: Location) -> str:
    return "update" if part.is_update else "backward" if location.derivative else "forward"


def _main_line(part: timing.TimedPart) -> Location:
    return max(part.lines, key=lambda line: line.share).location


class Profile:
    """Times every kernel that runs within a `with` block, in any thread. Printing it gives the table by line.

    Within the block everything is compiled at once, so warm up first unless compiling is what you want to see. The
    reference back end has no kernels, and gives no rows.

    Example:
        >>> y = P.tanh(P.input_variable(100))
        >>> with P.debugging.Profile() as profile:
        ...     values = y.eval(np.ones((8, 100)))
        >>> print(profile)
        ms % GFLOP/s Phase Line Source
        ... outside kernels: Python, data and compiling
    """

    def __init__(self) -> None:
        self._totals: defaultdict[timing.TimedPart, list[float]] = defaultdict(lambda: [0.0, 0.0])
        self._calls: list[tuple[int, float, float, list[timing.Timed]]] = []
        self._elapsed, self._events, self._lock = 0.0, 0, threading.Lock()
        self._origin = self._entered = time.perf_counter()

    def __enter__(self) -> Profile:
        self._entered = time.perf_counter()
        timing.listeners.append(self._record)
        return self

    def __exit__(self, *_: object) -> None:
        timing.listeners.remove(self._record)
        self._elapsed += time.perf_counter() - self._entered

    def _record(self, began: float, ended: float, parts: list[timing.Timed]) -> None:
        with self._lock:
            for part, seconds, operations in parts:
                total = self._totals[part]
                total[0], total[1] = total[0] + seconds, total[1] + operations
            self._events += len(parts) + 1
            if self._events <= _MOST_EVENTS:
                self._calls.append((threading.get_ident(), began, ended, parts))
        self._elapsed -= time.perf_counter() - ended  # The profile's own bookkeeping.

    @entry_point
    def rows(self, by: Literal["line", "kernel"] = "line") -> list[ProfileRow]:
        """The totals for each source line or each kernel, as `by` says, the longest first.

        A fused kernel's time is shared among the lines whose values it stores, in proportion to their work.
        """
        if by not in ("line", "kernel"):
            raise ArgumentError(f'by must be "line" or "kernel", not {by!r}')
        sums: defaultdict[tuple[Location, str, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
        for part, (seconds, operations) in self._totals.items():
            for location, share in part.lines if by == "line" else [(_main_line(part), 1.0)]:
                kernel = part.name + (" in a loop" if part.loop else "")
                what = linecache.getline(location.file, location.line).strip() if by == "line" else kernel
                total = sums[replace(location, derivative=0), what, _phase(part, location)]
                total[0], total[1] = total[0] + share * seconds, total[1] + share * operations
        rows = [
            ProfileRow(str(location), what, phase, seconds, operations / seconds / 1e9 if seconds else 0.0)
            for (location, what, phase), (seconds, operations) in sums.items()
        ]
        return sorted(rows, key=lambda row: -row.seconds)

    @entry_point
    def table(self, by: Literal["line", "kernel"] = "line", limit: int | None = 20) -> str:
        """The longest of `rows` as text, then the rest together, and then the time outside all kernels.

        Args:
            by: Whether a row is a source line or a kernel.
            limit: How many rows to show by themselves. None shows all.
        """
        rows = self.rows(by)
        shown, inside = rows[:limit], sum(row.seconds for row in rows)
        whole = max(self._elapsed, inside) or 1.0
        if rest := rows[len(shown) :]:
            shown.append(ProfileRow("", f"{len(rest)} more", "", sum(row.seconds for row in rest), 0.0))
        shown.append(
            ProfileRow("", "outside kernels: Python, data and compiling", "", max(self._elapsed - inside, 0), 0.0)
        )
        width = max(len("Line"), *(len(row.where) for row in shown))
        subject = "Source" if by == "line" else "Kernel"
        lines = [f"{'ms':>10} {'%':>5} {'GFLOP/s':>8}  {'Phase':8}  {'Line':{width}}  {subject}"]
        for where, what, phase, seconds, gflops in shown:
            figures = f"{seconds * 1e3:10.3f} {100 * seconds / whole:5.1f} {f'{gflops:.1f}' if gflops else '':>8}"
            lines.append(f"{figures}  {phase:8}  {where:{width}}  {what[:_WIDEST_TEXT]}")
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.table()

    @entry_point
    def save_trace(self, path: FilePath) -> None:
        """Write a Chrome trace to `path`, for Perfetto or chrome://tracing.

        Within a loop, each kernel's steps are added up. The trace holds the first 200,000 events; later calls still
        count in the tables.
        """
        with replacing(path) as file:
            file.write(json.dumps({"traceEvents": list(self._trace()), "displayTimeUnit": "ms"}).encode())

    def _trace(self) -> Iterator[dict[str, Any]]:
        def event(name: str, kind: str, thread: int, start: float, seconds: float, **details: object) -> dict[str, Any]:
            times = {"ts": (start - self._origin) * 1e6, "dur": seconds * 1e6}
            return {"name": name, "cat": kind, "ph": "X", "pid": os.getpid(), "tid": thread, **times, "args": details}

        for thread, now, ended, parts in self._calls:
            yield event("compiled call", "call", thread, now, ended - now)
            for loop, group in groupby(parts, lambda timed: timed.part.loop):
                members = list(group)
                if loop:
                    yield event(loop, "loop", thread, now, sum(timed.seconds for timed in members))
                for part, seconds, operations in members:
                    line, gflops = _main_line(part), operations / seconds / 1e9 if seconds else 0
                    yield event(f"{part.name}, {line}", _phase(part, line), thread, now, seconds, gflops=gflops)
                    now += seconds
