"""A fused kernel as CUDA C++: the statements that a team of threads runs for one row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from plait._src.engine.backends.arguments import Argument
from plait._src.engine.backends.cuda.formulas import C_TYPES, MIX
from plait._src.engine.backends.cuda.phases import Phase, phases_of, reduces, scatters, still_axes
from plait._src.engine.backends.cuda.places import (
    NARROW,
    Places,
    Words,
    accumulation,
    block,
    combined,
    identity_of,
    with_term,
)
from plait._src.engine.compiler.expressions import Expression, Load, strides_of, subexpressions
from plait._src.engine.compiler.tasks import Kernel
from plait._src.engine.ir.sizes import Extent, Shape, typical, volume
from plait._src.engine.ir.types import NONE

PREAMBLE = f'#include "kept_products.cuh"\n#include "sweeps.cuh"\n{MIX}'

_MOST_ELEMENTS_AT_ONCE = 4
_MOST_TERMS_AT_ONCE = 8
_MOST_EXPRESSIONS_AT_ONCE = 96
"""More would take many registers, and long to compile."""


@dataclass(frozen=True)
class RowCode:
    """What a team runs for one row."""

    lines: list[str]
    waits: bool
    """Whether the team meets in it."""
    width: Extent
    """How many threads one row could keep busy, in several blocks. It is 0 if they would have to meet."""


def write_row(kernel: Kernel, team_size: int, places: Places) -> RowCode:
    phases = phases_of(kernel)
    waits = any(phase.waits for phase in phases)
    writer = _PhaseWriter(places, team_size, is_spread=kernel.space == NONE and not waits)
    body = [line for phase in phases for line in writer.write(phase)]
    widths = [phase.count(phase.kept) * writer.lanes(phase) for phase in phases]
    width = 0 if waits else max(widths, key=typical, default=0)
    return RowCode([*places.opening, *body], waits, width)


def function_of(parameters: str, lines: list[str]) -> str:
    """A C++ lambda, which sees the variables around it."""
    return "\n".join(block(f"[&]({parameters}) INLINED", lines))


@dataclass(frozen=True)
class SharedScatter:
    """`text` is a kernel's body. A row has so many `updates`, each of so many `columns`, for one of so many `keys`."""

    text: str
    arguments: list[Argument]
    updates: Extent
    columns: Extent
    keys: Extent


def write_shared_scatter(kernel: Kernel) -> SharedScatter:
    """Its columns are the axes along which the target moves and the index does not. Along groups, both do."""
    (nest,) = kernel.nests
    (assignment,) = nest.assignments
    assert assignment.index is not None and assignment.target.lookup
    domain = nest.domain
    entries = assignment.target.lookup.entries
    for_index = subexpressions([assignment.index])
    index_axes = {axis for item in for_index for axis, stride in enumerate(strides_of(item)) if stride != 0}
    group_axes = sorted(index_axes.difference(still_axes(assignment)))
    update_axes = sorted(index_axes.union(still_axes(assignment)))
    phase = Phase(nest, reduced=tuple(update_axes))
    updates = phase.count(phase.reduced)
    columns = phase.count(phase.kept)
    if updates * columns == 0:
        return SharedScatter(text="", arguments=[], updates=0, columns=0, keys=0)

    words = Words()
    places = Places(kernel.space, words)
    update_indices = places.indices("k", phase.reduced, domain, "i64")
    column_indices = places.indices("n", phase.kept, domain, "i64")
    updating = _element(phase, places, loaded={})
    indexing, names = places.values(for_index, domain)
    size = places.size(entries)
    key = " + ".join(
        [f"nearest_entry({names[assignment.index]}, {size})", *(f"i{axis} * {size}" for axis in group_axes)]
    )
    arguments = [
        "*rows",
        words.number(updates),
        words.number(columns),
        function_of("Team team, i64 k", [*places.opening, *update_indices, *indexing, f"return {key};"]),
        function_of("Team team, i64 k, i64 n", [*places.opening, *update_indices, *column_indices, *updating]),
    ]
    keys = entries * volume(domain[axis] for axis in group_axes)
    return SharedScatter(f"scatter_rows({', '.join(arguments)});", words.arguments, updates, columns, keys)


def _element(phase: Phase, places: Places, loaded: dict[Expression, str]) -> list[str]:
    """The code for one index of a phase's domain. `loaded` names the loads that are already made."""
    domain = phase.nest.domain
    lines, names = places.values(phase.nest.expressions, domain, loaded)
    for n, assignment in enumerate(phase.nest.assignments):
        target = assignment.target
        value = names[assignment.value]
        if reduces(assignment) and phase.reduced:
            total = f"sum{n}"
            lines.append(f"{total} = {with_term(assignment, total, names)};")
        elif assignment.index is not None:
            place = places.element(target, domain, names[assignment.index])
            lines.append(f"if ({places.has_entries(target)}) {place} = {combined(assignment, place, value)};")
        elif scatters(assignment):
            lines.append(f"add_atomically({places.element(target, domain)}, {value});")
        elif assignment.accumulates_across_rows:
            lines.append(accumulation(assignment, places.element(target, domain), value))
        else:
            lines += places.storing(target, domain, value)
    return lines


class EarlyLoads:
    """Loads into registers for so many elements `at_once`. Each element has a `turn`, in which they have `names`."""

    def __init__(self, loads: list[Load], at_once: int) -> None:
        self._loads = loads
        self._at_once = at_once
        self.names: dict[Expression, str] = {load: f"early{n}[turn]" for n, load in enumerate(loads)}

    def loading(self, places: Places, domain: Shape, position: list[str]) -> list[str]:
        """`position` has the lines that find a turn's indices."""
        arrays = [f"{C_TYPES[load.dtype]} early{n}[{self._at_once}];" for n, load in enumerate(self._loads)]
        lines = [f"{self.names[load]} = {places.element(load.access, domain)};" for load in self._loads]
        return [*arrays, *self.each_turn([*position, *lines])]

    def each_turn(self, lines: list[str]) -> list[str]:
        return block(f"#pragma unroll\nfor (int turn = 0; turn < {self._at_once}; ++turn)", lines)


class _Counter(NamedTuple):
    """While the `condition` holds, it goes from `start` through the elements along some axes, `step` at a time."""

    name: str
    type: str
    axes: tuple[int, ...]
    start: str
    step: str
    condition: str


class _PhaseWriter:
    """A team has at least `team_size` threads. One that `is_spread` has many blocks, and the whole card to itself."""

    def __init__(self, places: Places, team_size: int, is_spread: bool) -> None:
        self._places = places
        self._team_size = team_size
        self._is_spread = is_spread

    def lanes(self, phase: Phase) -> int:
        return phase.lanes(self._team_size, self._is_spread)

    def _own_count(self, phase: Phase, axes: tuple[int, ...]) -> Extent:
        """Of the elements along some axes that are this team's."""
        domain = self._places.own_domain(phase.nest.domain)
        return volume(domain[axis] for axis in axes)

    def write(self, phase: Phase) -> list[str]:
        lines = ["__syncthreads();"] if phase.waits else []
        result_count = phase.count(phase.kept)
        term_count = phase.count(phase.reduced)
        if result_count == 0:
            return lines
        is_narrow = all(isinstance(count, int) and count < NARROW for count in (result_count, term_count))
        type = "unsigned" if is_narrow else "i64"
        results = _Counter("n", type, phase.kept, start="team.member", step="team.members", condition="team.active")
        if phase.clears:
            (assignment,) = phase.nest.assignments
            body = [f"{self._places.row_start(assignment.target)}[n] = {identity_of(assignment)};"]
            return lines + block(self._head(phase, results), body)
        if phase.is_indexed:
            return lines + block(self._head(phase, results), self._updates_in_order(phase, results))
        if phase.reduced:
            return lines + self._reduction(phase, results)
        return lines + self._loop(phase, results, self._team_size, _MOST_ELEMENTS_AT_ONCE)

    def _head(self, phase: Phase, counter: _Counter) -> str:
        name, type, axes, start, step, condition = counter
        end = self._places.size(self._own_count(phase, axes))
        return f"for ({type} {name} = {start}; {condition} && {name} < {end}; {name} += {step})"

    def _indices(self, phase: Phase, counter: _Counter) -> list[str]:
        """They are signed, since strides may be negative."""
        type = "int" if counter.type == "unsigned" else counter.type
        return self._places.indices(counter.name, counter.axes, phase.nest.domain, type)

    def _loop(self, phase: Phase, counter: _Counter, threads: int, most_at_once: int) -> list[str]:
        """A thread loads for several elements before it stores any, and so waits for memory only once."""
        places = self._places
        items = phase.nest.expressions
        count = self._own_count(phase, counter.axes)
        loads = [item for item in items if isinstance(item, Load) and item.index is None]
        per_thread = -(-typical(count) // threads)
        at_once = min(most_at_once, per_thread, _MOST_EXPRESSIONS_AT_ONCE // len(items))
        if at_once <= 1 or not loads:
            head = self._head(phase, counter)
            return block(head, [*self._indices(phase, counter), *_element(phase, places, loaded={})])
        position = [
            f"const {counter.type} {counter.name} = base + turn * {counter.step};",
            f"if ({counter.name} >= {places.size(count)}) continue;",
            *self._indices(phase, counter),
        ]
        early = EarlyLoads(loads, at_once)
        loading = early.loading(places, phase.nest.domain, position)
        computing = early.each_turn([*position, *_element(phase, places, early.names)])
        bases = counter._replace(name="base", step=f"{at_once} * {counter.step}")
        return block(f"#pragma unroll 1\n{self._head(phase, bases)}", [*loading, *computing])

    def _updates_in_order(self, phase: Phase, results: _Counter) -> list[str]:
        """One thread takes all the updates that could meet, so they need no atomics and repeat exactly."""
        if phase.count(phase.reduced) == 0:
            return []
        updates = _Counter("k", results.type, phase.reduced, start="0", step="1", condition="true")
        return [*self._indices(phase, results), *self._loop(phase, updates, threads=1, most_at_once=1)]

    def _reduction(self, phase: Phase, results: _Counter) -> list[str]:
        """Every thread of the block goes round the outer loop equally often, since `across` needs them all."""
        lanes = self.lanes(phase)
        count = self._places.size(phase.count(phase.kept))
        sums = {f"sum{n}": assignment for n, assignment in enumerate(phase.nest.assignments) if reduces(assignment)}
        body = [
            f"const {results.type} n = first + team.member / {lanes};",
            f"const bool inside = team.active && n < {count};",
            *self._indices(phase, results),
        ]
        for name, assignment in sums.items():
            body.append(f"{C_TYPES[assignment.value.dtype]} {name} = {identity_of(assignment)};")
        if phase.count(phase.reduced) != 0:
            lane = f"team.member % {lanes}"
            terms = _Counter("k", results.type, phase.reduced, start=lane, step=str(lanes), condition="inside")
            body += self._loop(phase, terms, lanes, _MOST_TERMS_AT_ONCE)
        for name, assignment in sums.items():
            type = C_TYPES[assignment.value.dtype]
            combine = f"[]({type} a, {type} b) {{ return {combined(assignment, 'a', 'b')}; }}"
            body.append(f"{name} = across<{lanes}>({name}, {combine});")
            storing = self._places.storing(assignment.target, phase.nest.domain, name)
            body += block(f"if (inside && team.member % {lanes} == 0)", storing)
        return block(f"for ({results.type} first = 0; first < {count}; first += team.members / {lanes})", body)
