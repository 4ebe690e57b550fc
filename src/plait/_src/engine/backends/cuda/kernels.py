"""A fused kernel as CUDA C++: a function that a team of threads calls for one row.

Nothing that a user wrote, not even a name, appears in the code. Kernels that differ only in their buffers get the same.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from plait._src.engine.backends.arguments import Argument
from plait._src.engine.backends.cuda.formulas import C_TYPES, MIX, applied, converted, literal
from plait._src.engine.backends.cuda.passes import Pass, passes_of, reduces, scatters, still_axes
from plait._src.engine.compiler.buffers import Access, Buffer, Slot
from plait._src.engine.compiler.expressions import (
    Apply,
    Entry,
    Expression,
    Literal,
    Load,
    Position,
    strides_of,
    subexpressions,
)
from plait._src.engine.compiler.tasks import Kernel, Nest, Store
from plait._src.engine.ir.primitives.reductions import identity
from plait._src.engine.ir.sizes import Extent, Shape, typical, volume
from plait._src.engine.ir.tables import RowMap, RowTable
from plait._src.engine.ir.types import NONE

_NARROW = 1 << 30
"""Below this, positions are worked out in 32 bits, which is several times as fast."""

PREAMBLE = f'#include "loops.cuh"\n{MIX}'


@dataclass(frozen=True)
class RowFunction:
    """`text` is a lambda of a `Team`, which reads `arguments` from the array `words`."""

    text: str
    arguments: list[Argument]
    has_slots: bool
    """Whether it uses buffers with a row for each team, which limits the number of teams."""
    width: Extent
    """How many threads one row could keep busy, in several blocks. It is 0 if they would have to meet."""


def write_row_function(kernel: Kernel, team: int) -> RowFunction:
    writer, passes = _Writer(kernel, team), passes_of(kernel)
    body = [line for each in passes for line in writer.write_pass(each)]
    waits = any(each.waits for each in passes)
    # The next row will overwrite this one's temporary values.
    lines = [*writer.opening, *body, *["__syncthreads();"] * (waits and writer.has_slots)]
    width = max((each.count(each.kept) * each.lanes(team) for each in passes), key=typical, default=0)
    return RowFunction(_lambda("Team team", lines), writer.arguments, writer.has_slots, 0 if waits else width)


@dataclass(frozen=True)
class SharedScatter:
    """`text` is a kernel's body. A row has so many `updates`, each of so many `columns`, for one of so many `keys`."""

    text: str
    arguments: list[Argument]
    updates: Extent
    columns: Extent
    keys: Extent


def write_shared_scatter(kernel: Kernel) -> SharedScatter:
    (nest,) = kernel.nests
    return _Writer(kernel, team=1).write_shared_scatter(nest)


def _lambda(parameters: str, lines: list[str]) -> str:
    return "\n".join([f"[&]({parameters}) {{", *indented(lines), "}"])


def indented(lines: list[str]) -> Iterator[str]:
    return (f"    {line}" for text in lines for line in text.split("\n"))


def _identity(store: Store) -> str:
    assert store.combine
    return literal(identity(store.combine, store.value.dtype), store.value.dtype)


def _combined(store: Store, before: str, value: str) -> str:
    assert store.combine
    return applied(store.combine, store.value.dtype, before, value)


class _Writer:
    """`opening` collects what is the same throughout a row: arguments, table entries, and where rows start."""

    def __init__(self, kernel: Kernel, team: int) -> None:
        self._kernel, self._team = kernel, team
        self.arguments: list[Argument] = []
        self.opening: list[str] = []
        self.has_slots = False
        self._names: dict[object, str] = {}

    # A row's constants

    def _constant(self, key: object, type: str, value: str) -> str:
        if key not in self._names:
            self._names[key] = f"c{len(self._names)}"
            self.opening.append(f"{type} const {self._names[key]} = {value};")
        return self._names[key]

    def _argument(self, argument: Argument, type: str) -> str:
        if argument not in self._names:
            self.arguments.append(argument)
        return self._constant(argument, type, f"({type})words[{len(self.arguments) - 1}]")

    def _size(self, extent: Extent, is_wide: bool = False) -> str:
        return f"{extent}{'LL' * is_wide}" if isinstance(extent, int) else self._argument(extent, "i64")

    def _entry(self, path: tuple[RowMap, ...], table: RowTable) -> str:
        return self._constant((path, table), "i64", f"{self._argument(table, 'const i64*')}[{self._follow(path)}]")

    def _follow(self, path: tuple[RowMap, ...]) -> str:
        """The row that a path leads to. A missing row is read as row 0, and its reader discards the value."""
        if not path:
            return "team.row"
        row = self._entry(path[:-1], path[-1])
        return row if path[-1].is_total else f"larger({row}, 0LL)"

    def _row_start(self, access: Access) -> str:
        buffer: Buffer = access.buffer
        memory = self._argument(buffer, type := f"{C_TYPES[buffer.type.dtype]}*")
        if buffer.per_thread and self._kernel.space != NONE:
            self.has_slots, row, pitch = True, "team.slot", buffer.pitch
        elif access.pitch == 0:
            return memory
        elif buffer.depth:
            row, pitch = self._entry(access.path, Slot(access.space, buffer.depth)), access.pitch
        else:
            row, pitch = self._follow(access.path), access.pitch
        start = f"{memory} + {row} * {self._size(pitch, is_wide=True)}"
        return self._constant(start, type, start)

    # Passes

    def write_pass(self, each: Pass) -> list[str]:
        nest, count = each.nest, each.count(each.kept)
        lines = ["__syncthreads();"] * each.waits
        if count == 0:
            return lines
        counts = count, each.count(each.reduced)
        index = "int" if all(isinstance(x, int) and x < _NARROW for x in counts) else "i64"
        if each.clears:
            (store,) = nest.stores
            body = [f"{self._row_start(store.target)}[n] = {_identity(store)};"]
        elif each.is_indexed:
            body = [*self._indices("n", each.kept, nest.domain, index), *self._updates_in_order(each, index)]
        elif each.reduced:
            return lines + self._reduction(each, index)
        else:
            body = [*self._indices("n", each.kept, nest.domain, index), *self._element(each)]
        head = f"for ({index} n = team.member; team.active && n < {self._size(count)}; n += team.members) {{"
        return [*lines, head, *indented(body), "}"]

    def _updates_in_order(self, each: Pass, index: str) -> list[str]:
        """One thread takes all the updates that could meet, so they need no atomics and repeat exactly."""
        if (count := each.count(each.reduced)) == 0:
            return []
        element = [*self._indices("k", each.reduced, each.nest.domain, index), *self._element(each)]
        return [f"for ({index} k = 0; k < {self._size(count)}; ++k) {{", *indented(element), "}"]

    def write_shared_scatter(self, nest: Nest) -> SharedScatter:
        """Its columns are the axes along which the target moves and the index does not. Along groups, both do."""
        (store,), domain = nest.stores, nest.domain
        assert store.index is not None and store.target.lookup
        entries, for_index = store.target.lookup.entries, subexpressions([store.index])
        moving = {axis for item in for_index for axis, stride in enumerate(strides_of(item)) if stride != 0}
        groups = sorted(moving.difference(still_axes(store)))
        each = Pass(nest, tuple(sorted(moving.union(still_axes(store)))))
        updates, columns = each.count(each.reduced), each.count(each.kept)
        if updates * columns == 0:
            return SharedScatter("", [], 0, 0, 0)
        position = self._indices("k", each.reduced, domain, "i64")
        update = [*position, *self._indices("n", each.kept, domain, "i64"), *self._element(each)]
        lines, names = self._values(for_index, domain)
        size = self._size(entries)
        key = " + ".join([f"nearest_entry({names[store.index]}, {size})", *(f"i{axis} * {size}" for axis in groups)])
        arguments = [
            *("*rows", self._outside_rows(updates), self._outside_rows(columns)),
            _lambda("Team team, i64 k", [*self.opening, *position, *lines, f"return {key};"]),
            _lambda("Team team, i64 k, i64 n", [*self.opening, *update]),
        ]
        keys = entries * volume(tuple(domain[axis] for axis in groups))
        return SharedScatter(f"scatter_rows({', '.join(arguments)});", self.arguments, updates, columns, keys)

    def _outside_rows(self, extent: Extent) -> str:
        """A size, for code that comes before the opening."""
        if isinstance(extent, int):
            return str(extent)
        self.arguments.append(extent)
        return f"words[{len(self.arguments) - 1}]"

    def _reduction(self, each: Pass, index: str) -> list[str]:
        """Every thread of the block goes round the outer loop equally often, since `across` needs them all."""
        domain, lanes, count = each.nest.domain, each.lanes(self._team), self._size(each.count(each.kept))
        sums = {f"sum{n}": store for n, store in enumerate(each.nest.stores) if reduces(store)}
        body = [
            f"const {index} n = first + team.member / {lanes};",
            f"const bool inside = team.active && n < {count};",
            *self._indices("n", each.kept, domain, index),
        ]
        for name, store in sums.items():
            body.append(f"{C_TYPES[store.value.dtype]} {name} = {_identity(store)};")
        if (terms := each.count(each.reduced)) != 0:
            element = [*self._indices("k", each.reduced, domain, index), *self._element(each)]
            head = f"for ({index} k = team.member % {lanes}; inside && k < {self._size(terms)}; k += {lanes}) {{"
            body += [head, *indented(element), "}"]
        for name, store in sums.items():
            type = C_TYPES[store.value.dtype]
            body.append(
                f"{name} = across<{lanes}>({name}, []({type} a, {type} b) {{ return {_combined(store, 'a', 'b')}; }});"
            )
            body.append(f"if (inside && team.member % {lanes} == 0) {self._place(store.target, domain)} = {name};")
        return [f"for ({index} first = 0; first < {count}; first += team.members / {lanes}) {{", *indented(body), "}"]

    def _indices(self, number: str, axes: tuple[int, ...], domain: Shape, type: str) -> list[str]:
        """The index along each of some axes, from a number that counts through them."""
        lines = []
        below: Extent = 1
        for axis in reversed(axes):
            quotient = number if below == 1 else f"{number} / {self._size(below)}"
            lines.append(f"const {type} i{axis} = {quotient}{f' % {self._size(domain[axis])}' * (axis != axes[0])};")
            below = below * domain[axis]
        return lines

    def _offset(self, offset: Extent, strides: Shape, domain: Shape) -> str:
        moves = [stride * extent for stride, extent in zip(strides, domain, strict=True)]
        is_wide = sum(abs(move) if isinstance(move, int) else _NARROW for move in (offset, *moves)) >= _NARROW
        terms = [
            f"i{n}" + f" * {self._size(x, is_wide)}" * (x != 1 or is_wide) for n, x in enumerate(strides) if x != 0
        ]
        return " + ".join([self._size(offset, is_wide)] * (offset != 0) + terms) or "0"

    def _place(self, access: Access, domain: Shape, index: str | None = None) -> str:
        offset = self._offset(access.offset, access.strides, domain)
        if lookup := access.lookup:
            offset += f" + nearest_entry({index}, {self._size(lookup.entries)}) * {self._size(lookup.stride)}"
        return f"{self._row_start(access)}[{offset}]"

    def _has_entries(self, access: Access) -> str:
        assert access.lookup
        return f"{self._size(access.lookup.entries)} > 0"

    def _element(self, each: Pass) -> list[str]:
        domain = each.nest.domain
        lines, names = self._values(each.nest.expressions, domain)
        for n, store in enumerate(each.nest.stores):
            value = names[store.value]
            if reduces(store) and each.reduced:
                lines.append(f"sum{n} = {_combined(store, f'sum{n}', value)};")
                continue
            place = self._place(store.target, domain, None if store.index is None else names[store.index])
            if store.index is not None:
                lines.append(f"if ({self._has_entries(store.target)}) {place} = {_combined(store, place, value)};")
            elif scatters(store):
                lines.append(f"add_atomically({place}, {value});")
            elif store.combine and not store.fresh:
                lines.append(f"{place} = {_combined(store, place, value)};")
            else:
                lines.append(f"{place} = {value};")
        return lines

    def _values(self, items: list[Expression], domain: Shape) -> tuple[list[str], dict[Expression, str]]:
        """The lines that compute some expressions, and the names that they give them."""
        lines: list[str] = []
        names: dict[Expression, str] = {}
        for item in items:
            names[item] = f"v{len(names)}"
            lines.append(f"const {C_TYPES[item.dtype]} {names[item]} = {self._value(item, names, domain)};")
        return lines, names

    def _value(self, item: Expression, names: dict[Expression, str], domain: Shape) -> str:
        match item:
            case Load(access, None):
                return self._place(access, domain)
            case Load(access, index) if index is not None:
                return f"{self._has_entries(access)} ? {self._place(access, domain, names[index])} : 0"
            case Literal(fill):
                return literal(fill.value, item.dtype)
            case Position(offset, strides):
                return self._offset(offset, strides, domain)
            case Entry(path, table):
                return self._entry(path, table)
            case Apply("cast", (operand,)):
                return converted(names[operand], operand.dtype, item.dtype)
        assert isinstance(item, Apply)
        return applied(item.function, item.dtype, *(names[argument] for argument in item.arguments))
