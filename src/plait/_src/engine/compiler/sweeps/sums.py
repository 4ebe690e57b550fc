"""The tasks around a sweep whose slices add to the same elements."""

from __future__ import annotations

from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.expressions import Load
from plait._src.engine.compiler.sweeps.sweep import ExtraShares, Sweep
from plait._src.engine.compiler.tasks import Assignment, Clear, Statement, Task
from plait._src.engine.ir.primitives.reductions import identity
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import NONE


def with_sums_across_slices(sweep: Sweep, sums: dict[Buffer, str], threads: int) -> list[Task]:
    """Slices add to memory that is cleared before. If threads share them, their copies are added up afterwards.

    `sums` has the function by which each buffer is combined.
    """
    tasks: list[Task] = [sweep]
    if sweep.summed_slices > 1 and threads > 1:
        sweep.extra_shares = ExtraShares(sweep.space.batch, sweep.free_slices, sweep.summed_slices, threads).size
    for buffer, combine in sums.items():
        tasks.append(_clearing(sweep, buffer, combine))
        if sweep.extra_shares != 0:
            tasks += _add_copies(sweep, buffer, combine, sweep.extra_shares, fresh=False)
    return tasks


def with_sums_of_all_slices(sweep: Sweep, sums: dict[Buffer, str]) -> list[Task]:
    """Where all slices run at once, each adds to a copy of its own."""
    tasks: list[Task] = [sweep]
    for buffer, combine in sums.items():
        tasks += _add_copies(sweep, buffer, combine, sweep.summed_slices, fresh=True)
    return tasks


def _add_copies(sweep: Sweep, buffer: Buffer, combine: str, count: Extent, fresh: bool) -> list[Task]:
    """Give the sweep so many copies of a sum. The tasks clear them, and combine them into the buffer."""
    domain = count, buffer.type.size
    copies = Buffer(f"{buffer}.shares", buffer.type.with_shape(domain))
    sweep.copies[buffer] = copies
    total = Assignment(buffer.whole().with_strides((0, 1)), Load(copies.whole()), combine, fresh=fresh)
    return [_clearing(sweep, copies, combine), Statement(sweep.space, sweep.location, domain, total)]


def _clearing(sweep: Sweep, buffer: Buffer, combine: str) -> Clear:
    return Clear(NONE, sweep.location, buffer.whole(), operands=[], value=identity(combine, buffer.type.dtype))
