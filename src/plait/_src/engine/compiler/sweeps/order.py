"""What a sweep's statements carry from step to step, and the traversals over a stretch that this allows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.expressions import Apply, Entry, Expression, Literal, Load, subexpressions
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
            is_constant = all(_stays(item, restarts) for item in subexpressions([initial]))
            if state.steps_back(statement.space) == rows.steps and is_constant:
                return Carry(state, initial, restarts)
    return None


def is_same_throughout(path: tuple[RowMap, ...]) -> bool:
    """Whether a path leads from all frames of a sequence to one row."""
    return bool(path) and isinstance(path[0], Owner)


def _stays(item: Expression, within_stretch: bool) -> bool:
    if not isinstance(item, Load | Entry) or (isinstance(item, Load) and item.access.pitch == 0):
        return True
    path = item.access.path if isinstance(item, Load) else item.path
    return is_same_throughout(path) or (within_stretch and bool(path) and isinstance(path[0], StretchOf))


class Order(NamedTuple):
    """Each of the `traversals` is a direction and statements. Stretches follow in the last one's direction."""

    traversals: list[tuple[int, list[Statement]]]
    carries: set[Statement]
    """Those that write the whole of a buffer, which can then hold the state itself."""
    carries_on: bool
    """Whether a state passes from one stretch to the next."""


def order_statements(statements: Sequence[Statement]) -> Order | None:
    """Loops that restart come first, each in its own direction. None if the statements cannot be one sweep."""
    writers: defaultdict[Buffer, list[Statement]] = defaultdict(list)
    for statement in statements:
        writers[statement.assignment.target.buffer].append(statement)
    inner = {x: [access for access in x.reads if access.buffer in writers] for x in statements}
    steps = {x: {access.steps_back(x.space) for access in inner[x]} - {0} for x in statements}
    if any(not found <= {1} and not found <= {-1} for found in steps.values()):
        return None
    directions = {x: found.pop() or 0 for x, found in steps.items() if found}

    def needs(statement: Statement) -> list[Statement]:
        return [writer for access in inner[statement] for writer in writers[access.buffer]]

    if any(x.assignment.combine and not x.assignment.fresh for statement in statements for x in needs(statement)):
        return None
    whole = [x for x in directions if volume(x.domain) == x.assignment.target.pitch]
    carries = {x: carry for x in whole if (carry := carry_of(x)) and carry.state.buffer in writers}
    restarting = {x for x, carry in carries.items() if carry.restarts}
    traversals: list[tuple[int, list[Statement]]] = []
    place: dict[Statement, int] = {}

    def add(members: list[Statement], direction: int, is_new: bool) -> None:
        if is_new or not traversals or traversals[-1][0] != direction:
            traversals.append((direction, []))
        for member in members:
            place[member] = len(traversals) - 1
            traversals[-1][1].append(member)

    for members in components(statements, needs):
        if starts := restarting.intersection(members):
            add([x for x in postorder(members, needs) if x not in place], directions[starts.pop()], False)
    carrying = [x for x in directions if x not in restarting]
    if any(x in place for x in carrying) or not (carrying or traversals):
        return None
    direction = directions[carrying[0]] if carrying else traversals[-1][0]
    add([x for x in statements if x not in place], direction, bool(carrying))
    for statement, direction in directions.items():
        shifted = [access.buffer for access in inner[statement] if access.path]
        is_together = all(place[writer] == place[statement] for buffer in shifted for writer in writers[buffer])
        if direction != traversals[place[statement]][0] or not is_together:
            return None

    def same_step(statement: Statement) -> list[Statement]:
        return [writer for access in inner[statement] if not access.path for writer in writers[access.buffer]]

    try:
        TopologicalSorter({x: same_step(x) for x in statements}).prepare()
    except CycleError:
        return None
    ordered = postorder(statements, same_step)
    in_order = [(direction, [x for x in ordered if place[x] == n]) for n, (direction, _) in enumerate(traversals)]
    return Order(in_order, set(carries), bool(carrying))
