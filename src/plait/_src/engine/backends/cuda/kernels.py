"""A fused kernel as CUDA C++: a function that a team of threads calls for one row.

Nothing that a user wrote, not even a name, appears in the code. Kernels that differ only in their buffers get the same.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from plait._src.engine.backends.arguments import Argument
from plait._src.engine.backends.cuda.passes import Pass, passes_of, reduces, scatters
from plait._src.engine.compiler.buffers import Access, Buffer, Slot
from plait._src.engine.compiler.expressions import Apply, Entry, Expression, Literal, Load, Position
from plait._src.engine.compiler.tasks import Kernel, Store
from plait._src.engine.ir.primitives.functions import MIX_ROUNDS, MIX_STRIDE
from plait._src.engine.ir.primitives.reductions import IDENTITIES
from plait._src.engine.ir.sizes import Extent, Shape, typical
from plait._src.engine.ir.tables import RowMap, RowTable
from plait._src.engine.ir.types import FLOAT32, FLOAT64, INDEX, NONE, DType

C_TYPES = {FLOAT32: "float", FLOAT64: "double", INDEX: "int"}

_NARROW = 1 << 30
"""Below this, positions are worked out in 32 bits, which is several times as fast."""

_FORMULAS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "neg": "-{}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "max": "larger({}, {})",
    "min": "smaller({}, {})",
    "select": "{} != 0 ? {} : {}",
    "if_found": "{} >= 0 ? {} : 0",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "and": "{} & {}",
    "abs": "fabs({})",
    "relu": "{0} < 0 ? 0 : {0}",
    "sigmoid": "1 / (1 + exp(-{}))",
    "cast": "{}",
}
"""The IR's other functions have the same names in C."""
_WRAPPING = {"add": "(unsigned){} + {}", "sub": "(unsigned){} - {}", "mul": "(unsigned){} * {}", "cast": "to_index({})"}

PREAMBLE = "\n".join(
    [
        '#include "loops.cuh"',
        "DEVICE int mix(int key, int counter) {",
        f"    unsigned bits = (unsigned)key ^ ((unsigned)counter + 1u) * {MIX_STRIDE}u;",
        *(f"    bits = (bits ^ bits >> {shift}) * {multiplier}u;" for shift, multiplier in MIX_ROUNDS),
        "    return (int)bits;",
        "}",
    ]
)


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
    text = "\n".join(["[&](Team team) {", *indented(lines), "}"])
    width = max((each.count(each.kept) * each.lanes(team) for each in passes), key=typical, default=0)
    return RowFunction(text, writer.arguments, writer.has_slots, 0 if waits else width)


def indented(lines: list[str]) -> Iterator[str]:
    return (f"    {line}" for text in lines for line in text.split("\n"))


def _literal(value: float, dtype: DType) -> str:
    if dtype == INDEX:
        return f"(int){int(value)}LL"
    if math.isfinite(value):
        return repr(float(value)) + "f" * (dtype == FLOAT32)
    if dtype == FLOAT32:
        return f"__int_as_float({int(np.float32(value).view(np.int32))})"
    return f"__longlong_as_double({struct.unpack('q', struct.pack('d', value))[0]}LL)"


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
        if each.reduced:
            return lines + self._reduction(each, index)
        if each.clears:
            body = [f"{self._row_start(nest.stores[0].target)}[n] = 0;"]
        else:
            body = [*self._indices("n", each.kept, nest.domain, index), *self._element(each)]
        head = f"for ({index} n = team.member; team.active && n < {self._size(count)}; n += team.members) {{"
        return [*lines, head, *indented(body), "}"]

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
            dtype = store.value.dtype
            body.append(f"{C_TYPES[dtype]} {name} = {_literal(IDENTITIES[store.combine or ''], dtype)};")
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

    def _place(self, access: Access, domain: Shape) -> str:
        return f"{self._row_start(access)}[{self._offset(access.offset, access.strides, domain)}]"

    def _element(self, each: Pass) -> list[str]:
        lines: list[str] = []
        names: dict[Expression, str] = {}
        for item in each.nest.expressions:
            names[item] = f"v{len(names)}"
            lines.append(f"const {C_TYPES[item.dtype]} {names[item]} = {self._value(item, names, each.nest.domain)};")
        for n, store in enumerate(each.nest.stores):
            is_sum, value = reduces(store) and each.reduced, names[store.value]
            place = f"sum{n}" if is_sum else self._place(store.target, each.nest.domain)
            if scatters(store):
                lines.append(f"atomicAdd(&{place}, {value});")
            elif is_sum or (store.combine and not store.fresh):
                lines.append(f"{place} = {_combined(store, place, value)};")
            else:
                lines.append(f"{place} = {value};")
        return lines

    def _value(self, item: Expression, names: dict[Expression, str], domain: Shape) -> str:
        match item:
            case Load(access):
                return self._place(access, domain)
            case Literal(fill):
                return _literal(fill.value, item.dtype)
            case Position(offset, strides):
                return self._offset(offset, strides, domain)
            case Entry(path, table):
                return self._entry(path, table)
        assert isinstance(item, Apply)
        arguments = [names[argument] for argument in item.arguments]
        formula = (item.dtype == INDEX and _WRAPPING.get(item.function)) or _FORMULAS.get(item.function)
        return formula.format(*arguments) if formula else f"{item.function}({', '.join(arguments)})"


def _combined(store: Store, before: str, value: str) -> str:
    return _FORMULAS[store.combine or ""].format(before, value)
