"""Fusing the statements of a sweep, which may overwrite what earlier ones read, into nests."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.fusion import fused, is_forwarded
from plait._src.engine.compiler.sweeps.sweep import Sweep
from plait._src.engine.compiler.tasks import Nest, Statement

_MOST_STATEMENTS = 48


@dataclass(eq=False)
class Copy(Statement):
    """A statement that becomes a nest of its own, of this kind."""

    kind: type[Nest]


def nests_of(statements: Sequence[Statement], fuses: bool, merges_axes: bool) -> list[Nest]:
    """Each statement joins the earliest nest with its domain that its reads and its write allow."""
    groups: list[list[Statement]] = []
    writers: defaultdict[Buffer, list[tuple[int, Statement]]] = defaultdict(list)
    readers: defaultdict[Buffer, list[tuple[int, Access]]] = defaultdict(list)
    for statement in statements:
        target, earliest = statement.assignment.target, 0
        for access in statement.reads:
            for position, writer in writers[access.buffer]:
                earliest = max(earliest, position + (not is_forwarded(writer, statement, access)))
        for position, access in readers[target.buffer]:
            if access.path == target.path:
                earliest = max(earliest, position + (access != target))
        fitting = (n for n in range(earliest, len(groups)) if fuses and _fits(statement, groups[n]))
        position = next(fitting, len(groups))
        if position == len(groups):
            groups.append([])
        groups[position].append(statement)
        writers[target.buffer].append((position, statement))
        for access in statement.reads:
            readers[access.buffer].append((position, access))
    return [_nest(group, merges_axes) for group in groups]


def _fits(statement: Statement, group: list[Statement]) -> bool:
    if isinstance(statement, Copy) or isinstance(group[0], Copy):
        return False
    return statement.domain == group[0].domain and len(group) < _MOST_STATEMENTS


def _nest(group: list[Statement], merges_axes: bool) -> Nest:
    first = group[0]
    return first.kind(first.domain, [first.assignment]) if isinstance(first, Copy) else fused(group, merges_axes)


def remove_unread_stores(sweep: Sweep) -> None:
    """Most private values reach their readers in registers."""
    private = set(sweep.private)
    while unread := private - {access.buffer for nest in sweep.nests for access in nest.reads}:
        private -= unread
        for nest in sweep.nests:
            nest.assignments = [store for store in nest.assignments if store.target.buffer not in unread]
    sweep.private = [buffer for buffer in sweep.private if buffer in private]
    in_traversals = [nests for each in sweep.traversals for nests in (each.entering, each.step)]
    for nests in (sweep.before, *in_traversals, sweep.leaving, sweep.after):
        nests[:] = [nest for nest in nests if nest.assignments]
