"""What a sweep's statements carry from step to step, and the traversals over a stretch that this allows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from plait._src.engine.compiler.buffers import Access
from plait._src.engine.compiler.expressions import Apply, Entry, Expression, Literal, Load, subexpressions
from plait._src.engine.compiler.sweeps.slicing import writers_by_buffer
from plait._src.engine.compiler.tasks import Statement
from plait._src.engine.ir.sizes import volume
from plait._src.engine.ir.stretches import StretchOf, Within
from plait._src.engine.ir.tables import Owner, RowMap, Shifted
from plait._src.engine.ir.traversal import components, postorder


class Carry(NamedTuple):
    """A statement that takes `state` from the step before, and `initial` at the start of a sequence or a stretch."""

    state: Access
    initial: Expression
    restarts: bool


def carry_of(statement: Statement) -> Carry | None:
    match statement.assignment.value:
        case Apply(
            "select",
            (
                Apply("if_found", (Entry((), Shifted() | Within() as rows), Literal(fill))),
                Apply("if_found", (Entry(), Load(state))),
                initial,
            ),
        ) if fill.value != 0 and statement.assignment.combine is None:
            restarts = isinstance(rows, Within)
            is_constant = all(_stays(item, within_stretch=restarts) for item in subexpressions([initial]))
            if state.steps_back(statement.space) == rows.steps and is_constant:
                return Carry(state, initial, restarts)
    return None


def is_same_throughout(path: tuple[RowMap, ...]) -> bool:
    """Whether a path leads from all frames of a sequence to one row."""
    return bool(path) and isinstance(path[0], Owner)


def _stays(item: Expression, within_stretch: bool) -> bool:
    """Whether it is the same at all steps of a sequence, or at least of a stretch, as long as its arguments are."""
    if isinstance(item, Load) and item.access.pitch != 0:
        path = item.access.path
    elif isinstance(item, Entry):
        path = item.path
    else:
        return True
    is_of_stretch = bool(path) and isinstance(path[0], StretchOf)
    return is_same_throughout(path) or (within_stretch and is_of_stretch)


class TraversalPlan(NamedTuple):
    """The statements that run at each step of a stretch, in their order."""

    direction: int
    statements: list[Statement]


class Order(NamedTuple):
    """How a sweep takes each stretch. Stretches follow in the direction of the last of the `traversals`."""

    traversals: list[TraversalPlan]
    carries: set[Statement]
    """Those that write the whole of a buffer, which can then hold the state itself."""
    carries_on: bool
    """Whether a state passes from one stretch to the next."""


def order_statements(statements: Sequence[Statement]) -> Order | None:
    """Loops that restart come first, each in its own direction. None if the statements cannot be one sweep."""
    links = _Links(statements)
    directions = links.directions()
    if directions is None or links.reads_unfinished_sum() or links.has_cycle_within_step():
        return None
    carries = {}
    for statement in directions:
        writes_whole_row = volume(statement.domain) == statement.target.pitch
        carry = carry_of(statement) if writes_whole_row else None
        if carry and carry.state.buffer in links.writers:
            carries[statement] = carry
    restarting = {statement for statement, carry in carries.items() if carry.restarts}
    carrying_on = [statement for statement in directions if statement not in restarting]

    # `place` gives each statement its traversal, as a position in `ways`, which has their directions.
    ways, place = _place_restarting_loops(links, restarting, directions)
    if any(statement in place for statement in carrying_on):
        return None
    if carrying_on:
        ways.append(directions[carrying_on[0]])
    if not ways:
        return None
    for statement in statements:
        place.setdefault(statement, len(ways) - 1)

    for statement, direction in directions.items():
        is_together = all(place[writer] == place[statement] for writer in links.needs_of_other_steps(statement))
        if direction != ways[place[statement]] or not is_together:
            return None

    traversals = [TraversalPlan(direction, []) for direction in ways]
    for statement in postorder(statements, links.needs_of_same_step):
        traversals[place[statement]].statements.append(statement)
    return Order(traversals, set(carries), carries_on=bool(carrying_on))


class _Links:
    """How some statements read what they themselves write."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self.statements = statements
        self.writers = writers_by_buffer(statements)
        self._reads = {
            statement: [access for access in statement.reads if access.buffer in self.writers]
            for statement in statements
        }

    def _writers_of(self, reads: Iterable[Access]) -> list[Statement]:
        return [writer for access in reads for writer in self.writers[access.buffer]]

    def needs(self, statement: Statement) -> list[Statement]:
        return self._writers_of(self._reads[statement])

    def needs_of_same_step(self, statement: Statement) -> list[Statement]:
        return self._writers_of(access for access in self._reads[statement] if not access.path)

    def needs_of_other_steps(self, statement: Statement) -> list[Statement]:
        return self._writers_of(access for access in self._reads[statement] if access.path)

    def directions(self) -> dict[Statement, int] | None:
        """For each statement that reads a neighbouring step, the way that it must run. None if one reads any other."""
        directions = {}
        for statement, reads in self._reads.items():
            distances = {access.steps_back(statement.space) for access in reads} - {0}
            if distances == {1}:
                directions[statement] = 1
            elif distances == {-1}:
                directions[statement] = -1
            elif distances:
                return None
        return directions

    def reads_unfinished_sum(self) -> bool:
        """A sum across rows is complete only when the sweep has ended."""
        needed = (writer for statement in self.statements for writer in self.needs(statement))
        return any(writer.assignment.accumulates_across_rows for writer in needed)

    def has_cycle_within_step(self) -> bool:
        graph = {statement: self.needs_of_same_step(statement) for statement in self.statements}
        try:
            TopologicalSorter(graph).prepare()
        except CycleError:
            return True
        return False


def _place_restarting_loops(
    links: _Links, restarting: set[Statement], directions: dict[Statement, int]
) -> tuple[list[int], dict[Statement, int]]:
    """The directions of the traversals that they need, and the traversal of each of them and of all that they read."""
    ways: list[int] = []
    place: dict[Statement, int] = {}
    for members in components(links.statements, links.needs):
        starts = [member for member in members if member in restarting]
        if not starts:
            continue
        direction = directions[starts[0]]
        if not ways or ways[-1] != direction:
            ways.append(direction)
        for statement in postorder(members, links.needs):
            place.setdefault(statement, len(ways) - 1)
    return ways, place
