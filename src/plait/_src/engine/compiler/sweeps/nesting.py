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
class LoneStatement(Statement):
    """A statement that becomes a nest of its own, of this kind."""

    kind: type[Nest]


def nests_of(statements: Sequence[Statement], fuses: bool, merges_axes: bool) -> list[Nest]:
    """Each statement joins the earliest nest with its domain that its reads and its write allow."""
    groups: list[list[Statement]] = []
    # Each writer and traversal read comes after the position of its group.
    writers: defaultdict[Buffer, list[tuple[int, Statement]]] = defaultdict(list)
    readers: defaultdict[Buffer, list[tuple[int, Access]]] = defaultdict(list)
    for statement in statements:
        target = statement.target
        earliest = 0
        for access in statement.reads:
            for position, writer in writers[access.buffer]:
                earliest = max(earliest, position if is_forwarded(writer, statement, access) else position + 1)
        for position, access in readers[target.buffer]:
            if access.path == target.path:
                # A nest loads before it assigns, so it may overwrite the very element that it reads, but no other.
                earliest = max(earliest, position if access == target else position + 1)
        position = _first_fit(statement, groups, earliest) if fuses else len(groups)
        if position == len(groups):
            groups.append([])
        groups[position].append(statement)
        writers[target.buffer].append((position, statement))
        for access in statement.reads:
            readers[access.buffer].append((position, access))
    return [_nest(group, merges_axes) for group in groups]


def _first_fit(statement: Statement, groups: list[list[Statement]], earliest: int) -> int:
    """The position of a group that it can join, or else that of a new one."""
    for position in range(earliest, len(groups)):
        if _fits(statement, groups[position]):
            return position
    return len(groups)


def _fits(statement: Statement, group: list[Statement]) -> bool:
    if isinstance(statement, LoneStatement) or isinstance(group[0], LoneStatement):
        return False
    return statement.domain == group[0].domain and len(group) < _MOST_STATEMENTS


def _nest(group: list[Statement], merges_axes: bool) -> Nest:
    first = group[0]
    if isinstance(first, LoneStatement):
        return first.kind(first.domain, [first.assignment])
    return fused(group, merges_axes)


def remove_unread_assignments(sweep: Sweep) -> None:
    """Most private values reach their readers in registers."""
    private = set(sweep.private)
    while unread := private - {access.buffer for nest in sweep.nests for access in nest.reads}:
        private -= unread
        for nest in sweep.nests:
            nest.assignments = [assignment for assignment in nest.assignments if assignment.target.buffer not in unread]
    sweep.private = [buffer for buffer in sweep.private if buffer in private]
    in_traversals = [nests for traversal in sweep.traversals for nests in (traversal.entering, traversal.step)]
    for nests in (sweep.before, *in_traversals, sweep.leaving, sweep.after):
        nests[:] = [nest for nest in nests if nest.assignments]
