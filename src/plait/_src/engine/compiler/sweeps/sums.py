"""The tasks around a sweep whose slices add to the same elements."""

from __future__ import annotations

import math

from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.expressions import Load
from plait._src.engine.compiler.sweeps.slicing import numbers
from plait._src.engine.compiler.sweeps.sweep import ExtraShares, Sweep
from plait._src.engine.compiler.tasks import Assignment, Clear, Statement, Task
from plait._src.engine.ir.primitives.reductions import identity
from plait._src.engine.ir.types import NONE


def with_sums_across_slices(sweep: Sweep, sums: dict[Buffer, str], threads: int) -> list[Task]:
    """Slices add to memory that is cleared before. If threads share them, their copies are added up afterwards."""
    tasks: list[Task] = []
    free = math.prod(x.count for x in sweep.slices if not x.is_summed)
    summed = math.prod(x.count for x in sweep.slices if x.is_summed)
    if summed > 1 and threads > 1:
        sweep.extra_shares = ExtraShares(sweep.space.batch, free, summed, threads).size
    for buffer, combine in sums.items():
        start, type = identity(combine, buffer.type.dtype), buffer.type
        tasks.append(Clear(NONE, sweep.location, buffer.whole(), [], start))
        if sweep.extra_shares != 0:
            domain = sweep.extra_shares, *numbers((type.size,))
            copies = sweep.copies[buffer] = Buffer(f"{buffer}.shares", type.with_shape(domain))
            store = Assignment(buffer.whole().with_strides((0, 1)), Load(copies.whole()), combine)
            tasks += [
                Clear(NONE, sweep.location, copies.whole(), [], start),
                Statement(sweep.space, sweep.location, domain, store),
            ]
    return [sweep, *tasks]


def with_sums_of_all_slices(sweep: Sweep, sums: dict[Buffer, str]) -> list[Task]:
    """Where all slices run at once, each adds to a copy of its own."""
    tasks: list[Task] = [sweep]
    summed = math.prod(x.count for x in sweep.slices if x.is_summed)
    for buffer, combine in sums.items():
        domain = summed, *numbers((buffer.type.size,))
        copies = sweep.copies[buffer] = Buffer(f"{buffer}.shares", buffer.type.with_shape(domain))
        store = Assignment(buffer.whole().with_strides((0, 1)), Load(copies.whole()), combine, fresh=True)
        tasks.append(Clear(NONE, sweep.location, copies.whole(), [], identity(combine, buffer.type.dtype)))
        tasks.append(Statement(sweep.space, sweep.location, domain, store))
    return tasks
