"""The C++ for what a nest reads, computes and writes.

Nothing that a user wrote, not even a name, appears in the code. Kernels that differ only in their buffers get the same.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from plait._src.engine.backends.arguments import Argument
from plait._src.engine.backends.cuda.cards import WORD_BYTES
from plait._src.engine.backends.cuda.formulas import C_TYPES, applied, converted, literal
from plait._src.engine.backends.cuda.structs import RankedSequences
from plait._src.engine.backends.records import flattened
from plait._src.engine.compiler.buffers import Access, RingRow
from plait._src.engine.compiler.expressions import Active, Apply, Entry, Expression, Literal, Load, Position
from plait._src.engine.compiler.tasks import Assignment
from plait._src.engine.ir.primitives.reductions import identity
from plait._src.engine.ir.sizes import Extent, Shape, round_up
from plait._src.engine.ir.tables import Owner, RowMap, RowTable, Shifted
from plait._src.engine.ir.types import NONE, Space

NARROW = 1 << 30
"""Below this, positions are worked out in 32 bits, which is several times as fast."""


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for text in lines for line in text.split("\n")]


def block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *_indented(lines), "}"]


def over_sequences(height: int, lines: list[str]) -> list[str]:
    """The blocks along the grid's second axis each take `height` sequences at a time, from `first_rank` on."""
    head = f"i64 first_rank = blockIdx.y * {height}; first_rank < sequences.batch; first_rank += gridDim.y * {height}"
    return block(f"for ({head})", lines)


def identity_of(assignment: Assignment) -> str:
    assert assignment.combine
    return literal(identity(assignment.combine, assignment.value.dtype), assignment.value.dtype)


def combined(assignment: Assignment, before: str, value: str) -> str:
    assert assignment.combine
    return applied(assignment.combine, assignment.value.dtype, before, value)


def with_term(assignment: Assignment, total: str, names: Mapping[Expression, str]) -> str:
    """A reduction's `total` after one more term. As on the CPU, a product is not rounded before it is added."""
    if assignment.factors and assignment.value.dtype.kind == "f":
        left, right = assignment.factors
        return f"fma({names[left]}, {names[right]}, {total})"
    return combined(assignment, total, names[assignment.value])


def accumulation(assignment: Assignment, place: str, value: str) -> str:
    """Into an element of global memory that only this thread changes."""
    if assignment.combine == "add" and assignment.value.dtype.kind == "f":
        return f"add_atomically({place}, {value});"
    return f"{place} = {combined(assignment, place, value)};"


class Words:
    """The arguments of one launch, which its code reads from the array `words`."""

    def __init__(self, first: Iterable[Argument] = ()) -> None:
        self.arguments = list(first)
        self.has_team_rows = False
        """Whether the code uses buffers with a row for each team, which limits the number of teams."""
        self._positions: dict[Argument, int] = {}

    @staticmethod
    def of_loop(axis: Space) -> Words:
        """They begin with a `RankedSequences`."""
        return Words(flattened(RankedSequences.of(axis)))

    def in_shared_memory(self, first_byte: int, lines: list[str]) -> tuple[str, int]:
        """A kernel's body, in which the `words` of some lines are in shared memory, and the byte where they end.

        There the memory `kept` begins.
        """
        count = len(self.arguments)
        end = first_byte + round_up(WORD_BYTES * count, 16)
        opening = [
            f"i64* const own_words = (i64*)(shared_memory() + {first_byte});",
            f"char* const kept = shared_memory() + {end};",
            f"for (int n = threadIdx.x; n < {count}; n += blockDim.x) own_words[n] = words[n];",
            "__syncthreads();",
        ]
        inner = ["const i64* const words = own_words;", "const RankedSequences<u8> sequences(words);", *lines]
        return "\n".join([*opening, *block("", inner)]), end

    def number(self, argument: Argument) -> str:
        """The code for an argument, which gets a word unless it is a constant."""
        if isinstance(argument, int):
            return str(argument)
        if argument not in self._positions:
            self._positions[argument] = len(self.arguments)
            self.arguments.append(argument)
        return f"words[{self._positions[argument]}]"

    def pointer(self, argument: Argument, element: str) -> str:
        return f"in_global_memory<{element}>({self.number(argument)})"


class Places:
    """For a `team` that works on one row of a space. The index along axis n of a domain is named `i{n}`.

    `opening` collects what is the same throughout the row: arguments, table entries, and where rows start.
    """

    def __init__(self, space: Space, words: Words) -> None:
        self.space = space
        self.words = words
        self.opening: list[str] = []
        self._names: dict[str, str] = {}

    def constant(self, type: str, value: str) -> str:
        """A name for a value, which the `opening` computes once."""
        if value not in self._names:
            self._names[value] = f"c{len(self._names)}"
            self.opening.append(f"{type} const {self._names[value]} = {value};")
        return self._names[value]

    def size(self, extent: Extent, is_wide: bool = False) -> str:
        if isinstance(extent, int):
            return f"{extent}LL" if is_wide else str(extent)
        return self.constant("i64", self.words.number(extent))

    def entry(self, path: tuple[RowMap, ...], table: RowTable) -> str:
        """What a table has for the row that a path leads to."""
        start = self.words.pointer(table, "const i64")
        return self.constant("i64", f"{start}[{self.row(path)}]")

    def row(self, path: tuple[RowMap, ...]) -> str:
        """The row that a path leads to. A missing row is read as row 0, and its reader discards the value."""
        if not path:
            return "team.row"
        row = self.entry(path[:-1], path[-1])
        return row if path[-1].is_total else f"larger({row}, 0LL)"

    def recent_row(self, access: Access) -> str:
        """In a buffer that keeps only a few steps."""
        return self.entry(access.path, RingRow(access.space, access.buffer.depth))

    def row_start(self, access: Access) -> str:
        buffer = access.buffer
        element = C_TYPES[buffer.type.dtype]
        start = self.words.pointer(buffer, element)
        if buffer.per_thread and self.space != NONE:
            self.words.has_team_rows = True
            start += f" + team.slot * {self.size(buffer.pitch, is_wide=True)}"
        elif access.pitch != 0:
            row = self.recent_row(access) if buffer.depth else self.row(access.path)
            start += f" + {row} * {self.size(access.pitch, is_wide=True)}"
        return self.constant(f"{element}*", start)

    def offset(self, offset: Extent, strides: Shape, domain: Shape) -> str:
        moves = [stride * extent for stride, extent in zip(strides, domain, strict=True)]
        reach = sum(abs(move) if isinstance(move, int) else NARROW for move in (offset, *moves))
        is_wide = reach >= NARROW
        terms = [] if offset == 0 else [self.size(offset, is_wide)]
        for axis, stride in enumerate(strides):
            if stride == 1 and not is_wide:
                terms.append(f"i{axis}")
            elif stride != 0:
                terms.append(f"i{axis} * {self.size(stride, is_wide)}")
        return " + ".join(terms) or "0"

    def indices(self, number: str, axes: tuple[int, ...], domain: Shape, type: str) -> list[str]:
        """The index along each of some axes, from a number that counts through them."""
        lines = []
        below: Extent = 1
        for axis in reversed(axes):
            index = number if below == 1 else f"{number} / {self.size(below)}"
            if axis != axes[0]:
                index += f" % {self.size(domain[axis])}"
            lines.append(f"const {type} i{axis} = {index};")
            below = below * domain[axis]
        return lines

    def own_domain(self, domain: Shape) -> Shape:
        """The part of a domain that `indices` counts through."""
        return domain

    def element(self, access: Access, domain: Shape, index: str | None = None) -> str:
        offset = self.offset(access.offset, access.strides, domain)
        if lookup := access.lookup:
            offset += f" + nearest_entry({index}, {self.size(lookup.entries)}) * {self.size(lookup.stride)}"
        return f"{self.row_start(access)}[{offset}]"

    def storing(self, target: Access, domain: Shape, value: str) -> list[str]:
        """The lines that store an element's final value."""
        return [f"{self.element(target, domain)} = {value};"]

    def has_entries(self, access: Access) -> str:
        assert access.lookup
        return f"{self.size(access.lookup.entries)} > 0"

    def values(
        self, items: list[Expression], domain: Shape, loaded: Mapping[Expression, str] = {}
    ) -> tuple[list[str], dict[Expression, str]]:
        """The lines that compute some expressions, and the names that they give them."""
        lines: list[str] = []
        names = dict(loaded)
        for item in items:
            if item not in names:
                names[item] = f"v{len(names)}"
                lines.append(f"const {C_TYPES[item.dtype]} {names[item]} = {self._value(item, names, domain)};")
        return lines, names

    def _value(self, item: Expression, names: dict[Expression, str], domain: Shape) -> str:
        match item:
            case Load(access, None):
                return self.element(access, domain)
            case Load(access, index) if index is not None:
                return f"{self.has_entries(access)} ? {self.element(access, domain, names[index])} : 0"
            case Literal(fill):
                return literal(fill.value, item.dtype)
            case Position(offset, strides):
                return self.offset(offset, strides, domain)
            case Entry(path, table):
                return self.entry(path, table)
            case Active():
                return "team.active"
            case Apply("cast", (operand,)):
                return converted(names[operand], operand.dtype, item.dtype)
        assert isinstance(item, Apply)
        return applied(item.function, item.dtype, *(names[argument] for argument in item.arguments))


class StepPlaces(Places):
    """Within a kernel that runs a whole loop: for the sequence of a `seat`, so many steps `later` than the `clock`."""

    def __init__(self, space: Space, words: Words, later: int = 0) -> None:
        super().__init__(space, words)
        self.later = later

    def step_offset(self, path: tuple[RowTable, ...]) -> int | None:
        """From the clock, if the path is at most a shift."""
        if not path:
            return self.later
        if len(path) == 1 and isinstance(path[0], Shifted):
            return self.later - path[0].steps
        return None

    def entry(self, path: tuple[RowMap, ...], table: RowTable) -> str:
        offset = self.step_offset((*path, table))
        if offset is not None:
            return self.constant("i64", f"seat.row(clock, {offset})")
        if not path and isinstance(table, Owner):
            return "seat.owner"
        return super().entry(path, table)

    def recent_row(self, access: Access) -> str:
        offset = self.step_offset(access.path)
        if offset is None or access.space != self.space:
            return super().recent_row(access)
        return f"(clock.slot({offset}, {access.buffer.depth}) * {self.size(self.space.batch.rows)} + seat.rank)"
