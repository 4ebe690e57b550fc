"""The calling convention of every native routine, whether a fused kernel or part of the library."""

from __future__ import annotations

from typing import NamedTuple

from plait._src.engine.backends.arguments import Argument, OwnTable
from plait._src.engine.backends.cpu.assembly import (
    INT,
    POINTER,
    Code,
    Integer,
    Module,
    Pointer,
    Term,
    Variable,
    element_type,
)
from plait._src.engine.backends.records import Kind, SomeRecord, filled, flattened
from plait._src.engine.backends.signatures import MatrixPlace
from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.ir.geometry import Table
from plait._src.engine.ir.sizes import Extent

_POINTEES = {Kind.INT32S: "i32", Kind.INT64S: INT, Kind.FLOAT64S: "double"}


def inner_function(module: Module, name: str, record: type[SomeRecord], element: str) -> tuple[Code, SomeRecord]:
    """A function that only routines call, with a record's words as its parameters."""
    types = flattened(filled(record, lambda kind: INT if kind is Kind.NUMBER else POINTER))
    code = module.function(name, types)
    parameters = iter(code.parameters)

    def next_word(kind: Kind) -> Term | Pointer:
        return next(parameters) if kind is Kind.NUMBER else Pointer(next(parameters), _POINTEES.get(kind, element))

    return code, filled(record, next_word)


class Duty(NamedTuple):
    """What one call of a routine is to do: share `part` of `parts` of the work on rows `begin` to `end`.

    `thread` selects per-thread memory, and `step` counts the iterations of the enclosing loop.
    """

    begin: Integer
    end: Integer
    part: Integer = 0
    parts: Integer = 1
    thread: Integer = 0
    step: Integer = 0


class Routine:
    """A function of a manifest, a list of slots and a `Duty`.

    Its n-th argument is `manifest[slots[n]]`, so the code depends on no address or size, and programs share it.
    """

    def __init__(self, module: Module, name: str) -> None:
        self.code: Code = module.function(name, [POINTER, POINTER] + [INT] * len(Duty._fields), exported=True)
        manifest, slots, *duty = self.code.parameters
        self.begin, self.end, self.part, self.parts, self.thread, self.step = duty
        self._manifest = Pointer(manifest, INT)
        self._slots = Pointer(slots, INT)
        self._taken = 0

    def integer(self) -> Term:
        """The next argument."""
        with self.code.entry():
            argument = self._manifest[self._slots[self._taken]]
        self._taken += 1
        return argument

    def pointer(self, element: str) -> Pointer:
        """The next argument, as an address."""
        address = self.integer()
        return Pointer(self.code.at_entry(POINTER, f"inttoptr {address} to ptr"), element)

    def take(self, record: type[SomeRecord], element: str) -> SomeRecord:
        """The next arguments, by name."""

        def next_word(kind: Kind) -> Term | Pointer:
            return self.integer() if kind is Kind.NUMBER else self.pointer(_POINTEES.get(kind, element))

        return filled(record, next_word)

    def start_of(self, matrix: MatrixPlace, row: Term) -> Pointer:
        """Where the matrix of one row of the space starts."""
        place = Variable(row)
        with self.code.when(matrix.table.is_set):
            place.set(matrix.table[row])
        start: Pointer = matrix.memory + (matrix.offset + place.get() * matrix.pitch)
        return start

    def first_row(self, matrix: MatrixPlace) -> tuple[Pointer, Term]:
        """Where the matrix of row `begin` starts, and the stride between its rows."""
        return self.start_of(matrix, self.begin), matrix.row_stride

    def share(self, count: Integer, unit: int = 1) -> tuple[Term, Term]:
        """This call's part of `range(count)`, cut at multiples of `unit`."""
        units = self.code.term(count).divided_up(unit)
        next_part = self.part + 1

        def start_of_part(part: Term) -> Term:
            return (units * part // self.parts * unit).at_most(count)

        return start_of_part(self.part), start_of_part(next_part)

    def own_rows(self) -> tuple[Term, Term]:
        low, high = self.share(self.end - self.begin)
        return self.begin + low, self.begin + high


class KernelRoutine(Routine):
    """One for a single task. It takes each size, buffer or table as an argument when it first needs it."""

    def __init__(self) -> None:
        super().__init__(Module(), "kernel")
        self.arguments: list[Argument] = []
        self._sizes: dict[Extent, Term] = {}
        self._pointers: dict[Buffer | Table | OwnTable, Pointer] = {}

    def size(self, extent: Extent) -> Integer:
        if isinstance(extent, int):
            return extent
        if extent not in self._sizes:
            self.arguments.append(extent)
            self._sizes[extent] = self.integer()
        return self._sizes[extent]

    def memory(self, memory: Buffer | Table | OwnTable) -> Pointer:
        if memory not in self._pointers:
            self.arguments.append(memory)
            element = element_type(memory.type.dtype) if isinstance(memory, Buffer) else INT
            self._pointers[memory] = self.pointer(element)
        return self._pointers[memory]
