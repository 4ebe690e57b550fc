"""A fused kernel as CUDA C++: the statements that a team of threads runs for one row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from plait._src.engine.backends.arguments import Argument
from plait._src.engine.backends.cuda.formulas import C_TYPES, MIX
from plait._src.engine.backends.cuda.passes import Pass, passes_of, reduces, scatters, still_axes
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
from plait._src.engine.ir.sizes import Extent, typical, volume
from plait._src.engine.ir.types import NONE

PREAMBLE = f'#include "kept_products.cuh"\n#include "sweeps.cuh"\n{MIX}'

_MOST_ELEMENTS_AT_ONCE, _MOST_TERMS_AT_ONCE = 4, 8
_MOST_EXPRESSIONS_AT_ONCE = 96
"""More would take many registers, and long to compile."""


@dataclass(frozen=True)
class RowCode:
    lines: list[str]
    waits: bool
    """Whether the team meets in it."""
    width: Extent
    """How many threads one row could keep busy, in several blocks. It is 0 if they would have to meet."""


def write_row(kernel: Kernel, team: int, places: Places) -> RowCode:
    passes = passes_of(kernel)
    waits = any(each.waits for each in passes)
    writer = _PassWriter(places, team, is_spread=kernel.space == NONE and not waits)
    body = [line for each in passes for line in writer.write(each)]
    width = max((each.count(each.kept) * writer.lanes(each) for each in passes), key=typical, default=0)
    return RowCode([*places.opening, *body], waits, 0 if waits else width)


def function_of(parameters: str, lines: list[str]) -> str:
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
    (nest,), words = kernel.nests, Words()
    (store,), domain, places = nest.assignments, nest.domain, Places(kernel.space, words)
    assert store.index is not None and store.target.lookup
    entries, for_index = store.target.lookup.entries, subexpressions([store.index])
    moving = {axis for item in for_index for axis, stride in enumerate(strides_of(item)) if stride != 0}
    groups = sorted(moving.difference(still_axes(store)))
    each = Pass(nest, tuple(sorted(moving.union(still_axes(store)))))
    updates, columns = each.count(each.reduced), each.count(each.kept)
    if updates * columns == 0:
        return SharedScatter("", [], 0, 0, 0)
    position = places.indices("k", each.reduced, domain, "i64")
    update = [*position, *places.indices("n", each.kept, domain, "i64"), *_element(each, places, {})]
    lines, names = places.values(for_index, domain)
    size = places.size(entries)
    key = " + ".join([f"nearest_entry({names[store.index]}, {size})", *(f"i{axis} * {size}" for axis in groups)])
    arguments = [
        *("*rows", words.number(updates), words.number(columns)),
        function_of("Team team, i64 k", [*places.opening, *position, *lines, f"return {key};"]),
        function_of("Team team, i64 k, i64 n", [*places.opening, *update]),
    ]
    keys = entries * volume(tuple(domain[axis] for axis in groups))
    return SharedScatter(f"scatter_rows({', '.join(arguments)});", words.arguments, updates, columns, keys)


def _element(each: Pass, places: Places, loaded: dict[Expression, str]) -> list[str]:
    domain = each.nest.domain
    lines, names = places.values(each.nest.expressions, domain, loaded)
    for n, store in enumerate(each.nest.assignments):
        value = names[store.value]
        if reduces(store) and each.reduced:
            lines.append(f"sum{n} = {with_term(store, f'sum{n}', names)};")
        elif store.index is not None:
            place = places.element(store.target, domain, names[store.index])
            lines.append(f"if ({places.has_entries(store.target)}) {place} = {combined(store, place, value)};")
        elif scatters(store):
            lines.append(f"add_atomically({places.element(store.target, domain)}, {value});")
        elif store.combine and not store.fresh:
            lines.append(accumulation(store, places.element(store.target, domain), value))
        else:
            lines += places.store_lines(store.target, domain, value)
    return lines


class _Counter(NamedTuple):
    """While the `condition` holds, it goes from `start` through the elements along some axes, `step` at a time."""

    name: str
    type: str
    axes: tuple[int, ...]
    start: str
    step: str
    condition: str


class _PassWriter:
    """A team has at least `team` threads. One that `is_spread` has many blocks, and the whole card to itself."""

    def __init__(self, places: Places, team: int, is_spread: bool) -> None:
        self._places, self._team, self._is_spread = places, team, is_spread

    def lanes(self, each: Pass) -> int:
        return each.lanes(self._team, self._is_spread)

    def _count(self, each: Pass, axes: tuple[int, ...]) -> Extent:
        domain = self._places.own_domain(each.nest.domain)
        return volume(tuple(domain[axis] for axis in axes))

    def write(self, each: Pass) -> list[str]:
        lines = ["__syncthreads();"] if each.waits else []
        counts = each.count(each.kept), each.count(each.reduced)
        if counts[0] == 0:
            return lines
        index = "unsigned" if all(isinstance(x, int) and x < NARROW for x in counts) else "i64"
        results = _Counter("n", index, each.kept, "team.member", "team.members", "team.active")
        if each.clears:
            (store,) = each.nest.assignments
            body = [f"{self._places.row_start(store.target)}[n] = {identity_of(store)};"]
            return lines + block(self._head(each, results), body)
        if each.is_indexed:
            return lines + block(self._head(each, results), self._updates_in_order(each, results))
        if each.reduced:
            return lines + self._reduction(each, results)
        return lines + self._loop(each, results, self._team, _MOST_ELEMENTS_AT_ONCE)

    def _head(self, each: Pass, counter: _Counter) -> str:
        name, type, axes, start, step, condition = counter
        end = self._places.size(self._count(each, axes))
        return f"for ({type} {name} = {start}; {condition} && {name} < {end}; {name} += {step})"

    def _indices(self, each: Pass, counter: _Counter) -> list[str]:
        """They are signed, since strides may be negative."""
        type = "int" if counter.type == "unsigned" else counter.type
        return self._places.indices(counter.name, counter.axes, each.nest.domain, type)

    def _loop(self, each: Pass, counter: _Counter, threads: int, most: int) -> list[str]:
        """A thread loads for several elements before it stores any, and so waits for memory only once."""
        places, items, count = self._places, each.nest.expressions, self._count(each, counter.axes)
        loads = [item for item in items if isinstance(item, Load) and item.index is None]
        batch = min(most, -(-typical(count) // threads), _MOST_EXPRESSIONS_AT_ONCE // len(items))
        if batch <= 1 or not loads:
            return block(self._head(each, counter), [*self._indices(each, counter), *_element(each, places, {})])
        loaded: dict[Expression, str] = {item: f"early{n}[turn]" for n, item in enumerate(loads)}
        position = [
            f"const {counter.type} {counter.name} = base + turn * {counter.step};",
            f"if ({counter.name} >= {places.size(count)}) continue;",
            *self._indices(each, counter),
        ]
        loading = [f"{loaded[item]} = {places.element(item.access, each.nest.domain)};" for item in loads]
        turns = f"#pragma unroll\nfor (int turn = 0; turn < {batch}; ++turn)"
        body = [
            *(f"{C_TYPES[item.dtype]} early{n}[{batch}];" for n, item in enumerate(loads)),
            *block(turns, [*position, *loading]),
            *block(turns, [*position, *_element(each, places, loaded)]),
        ]
        batches = counter._replace(name="base", step=f"{batch} * {counter.step}")
        return block(f"#pragma unroll 1\n{self._head(each, batches)}", body)

    def _updates_in_order(self, each: Pass, results: _Counter) -> list[str]:
        """One thread takes all the updates that could meet, so they need no atomics and repeat exactly."""
        if each.count(each.reduced) == 0:
            return []
        updates = _Counter("k", results.type, each.reduced, "0", "1", "true")
        return [*self._indices(each, results), *self._loop(each, updates, threads=1, most=1)]

    def _reduction(self, each: Pass, results: _Counter) -> list[str]:
        """Every thread of the block goes round the outer loop equally often, since `across` needs them all."""
        lanes, count = self.lanes(each), self._places.size(each.count(each.kept))
        sums = {f"sum{n}": store for n, store in enumerate(each.nest.assignments) if reduces(store)}
        body = [
            f"const {results.type} n = first + team.member / {lanes};",
            f"const bool inside = team.active && n < {count};",
            *self._indices(each, results),
        ]
        for name, store in sums.items():
            body.append(f"{C_TYPES[store.value.dtype]} {name} = {identity_of(store)};")
        if each.count(each.reduced) != 0:
            terms = _Counter("k", results.type, each.reduced, f"team.member % {lanes}", str(lanes), "inside")
            body += self._loop(each, terms, lanes, _MOST_TERMS_AT_ONCE)
        for name, store in sums.items():
            type = C_TYPES[store.value.dtype]
            combine = f"[]({type} a, {type} b) {{ return {combined(store, 'a', 'b')}; }}"
            body.append(f"{name} = across<{lanes}>({name}, {combine});")
            stores = self._places.store_lines(store.target, each.nest.domain, name)
            body += block(f"if (inside && team.member % {lanes} == 0)", stores)
        return block(f"for ({results.type} first = 0; first < {count}; first += team.members / {lanes})", body)
