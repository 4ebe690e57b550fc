"""Writing LLVM IR as text, with Python's operators and `with` blocks for control flow.

The text is the key of the disk cache, so it is written on every start. `llvmlite.ir` is too slow for that.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from plait._src.engine.ir.types import DType

UNIQUE = "__UNIQUE__"
"""Stands in exported names for the module's hash."""
INT, POINTER = "i64", "ptr"
TRUTH = "i8"
"""The element type of a bool, which holds 0 or 1."""
KEEP_IN_L2, KEEP_IN_L1 = 2, 3
"""The localities of a prefetch."""

Operand: TypeAlias = "Term | float"
Integer: TypeAlias = "Term | int"

_ELEMENTS = {"bool": TRUTH, "int32": "i32", "int64": INT, "float32": "float", "float64": "double"}
_MANGLED = {"float": "f32", "double": "f64"}
_FLOAT_TESTS = {"==": "oeq", "!=": "une", "<": "olt", "<=": "ole", ">": "ogt", ">=": "oge"}
_INTEGER_TESTS = {"==": "eq", "!=": "ne", "<": "slt", "<=": "sle", ">": "sgt", ">=": "sge"}


def element_type(dtype: DType) -> str:
    return _ELEMENTS[dtype.name]


def vector_type(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def _split_type(type: str) -> tuple[str, int]:
    if not type.startswith("<"):
        return type, 0
    lanes, _, element = type[1:-1].partition(" x ")
    return element, int(lanes)


def mangled(type: str) -> str:
    element, lanes = _split_type(type)
    return (f"v{lanes}" if lanes else "") + _MANGLED.get(element, element)


class Term:
    """A value of the generated code. Integer division and comparison are signed."""

    __slots__ = ("code", "element", "lanes", "name", "type")

    def __init__(self, code: Code, type: str, name: str) -> None:
        self.code, self.type, self.name = code, type, name
        self.element, self.lanes = _split_type(type)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def is_float(self) -> bool:
        return self.element in _MANGLED

    def like(self, value: Operand) -> Term:
        return self.code.term(value, self.type)

    def binary(self, instruction: str, other: Operand) -> Term:
        return self.code.emit(self.type, f"{instruction} {self}, {self.like(other).name}")

    def __add__(self, other: Operand) -> Term:
        return self.binary("fadd", other) if self.is_float else self if other == 0 else self.binary("add", other)

    def __mul__(self, other: Operand) -> Term:
        return self if other == 1 else self.binary("fmul" if self.is_float else "mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Operand) -> Term:
        return self.binary("fsub" if self.is_float else "sub", other)

    def __rsub__(self, other: Operand) -> Term:
        return self.like(other) - self

    def __neg__(self) -> Term:
        return self.code.emit(self.type, f"fneg {self}") if self.is_float else 0 - self

    def __truediv__(self, other: Operand) -> Term:
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: Operand) -> Term:
        return self.like(other) / self

    def __floordiv__(self, other: Integer) -> Term:
        return self.binary("sdiv", other)

    def __mod__(self, other: Integer) -> Term:
        return self.binary("srem", other)

    def __and__(self, other: Integer) -> Term:
        return self.binary("and", other)

    def __or__(self, other: Integer) -> Term:
        return self.binary("or", other)

    def test(self, relation: str, other: Operand) -> Term:
        instruction = f"fcmp {_FLOAT_TESTS[relation]}" if self.is_float else f"icmp {_INTEGER_TESTS[relation]}"
        return self.code.emit(vector_type("i1", self.lanes), f"{instruction} {self}, {self.like(other).name}")

    def in_any_lane(self) -> Term:
        """Whether any of a vector of flags is set."""
        return self.code.emit(f"i{self.lanes}", f"bitcast {self} to i{self.lanes}").test("!=", 0)

    def choose(self, chosen: Operand, otherwise: Operand) -> Term:
        type = next((x.type for x in (chosen, otherwise) if isinstance(x, Term)), INT)
        return self.code.emit(type, f"select {self}, {self.code.term(chosen, type)}, {self.code.term(otherwise, type)}")

    def at_most(self, limit: Operand) -> Term:
        """A NaN stays."""
        return self.test(">", limit).choose(limit, self)

    def at_least(self, limit: Operand) -> Term:
        return self.test("<", limit).choose(limit, self)

    def divided_up(self, divisor: Integer) -> Term:
        return (self + divisor - 1) // divisor

    def convert(self, instruction: str, element: str) -> Term:
        type = vector_type(element, self.lanes)
        return self.code.emit(type, f"{instruction} {self} to {type}")

    def intrinsic(self, name: str, *others: Operand) -> Term:
        return self.code.call(f"llvm.{name}.{mangled(self.type)}", self.type, self, *map(self.like, others))

    def times_plus(self, factor: Operand, addend: Operand) -> Term:
        return self.intrinsic("fmuladd", factor, addend) if self.is_float else self * factor + addend

    def splat(self, lanes: int) -> Term:
        type = vector_type(self.element, lanes)
        first = self.code.emit(type, f"insertelement {type} poison, {self}, i64 0")
        return first.shuffle(first, [0] * lanes)

    def lane(self, number: Integer) -> Term:
        return self.code.emit(self.element, f"extractelement {self}, {self.code.term(number)}")

    def with_lane(self, number: Integer, value: Term) -> Term:
        return self.code.emit(self.type, f"insertelement {self}, {value}, {self.code.term(number)}")

    def shuffle(self, other: Term, picks: Sequence[int]) -> Term:
        mask = self.code.vector("i32", picks)
        return self.code.emit(vector_type(self.element, len(picks)), f"shufflevector {self}, {other}, {mask}")

    def fold_lanes(self, function: str) -> Term:
        """The sum, maximum or minimum of a vector's lanes."""
        if not self.is_float:
            signed = "add" if function == "add" else f"s{function}"
            return self.code.call(f"llvm.vector.reduce.{signed}.{mangled(self.type)}", self.element, self)
        if function == "add":
            name, zero = f"llvm.vector.reduce.fadd.{mangled(self.type)}", self.code.term(-0.0, self.element)
            return self.code.call(name, self.element, zero, self, flags="reassoc")
        return self.code.call(f"llvm.vector.reduce.f{function}imum.{mangled(self.type)}", self.element, self)


def interleaved(vectors: Sequence[Term]) -> list[Term]:
    """The first lane of each vector, then the second of each, and so on. Their number is a power of two."""
    lanes, half, mixed = vectors[0].lanes, len(vectors) // 2, list(vectors)
    picks = [[start + lane // 2 + lanes * (lane % 2) for lane in range(lanes)] for start in (0, lanes // 2)]
    for _ in range(len(vectors).bit_length() - 1):
        mixed = [mixed[n].shuffle(mixed[n + half], pick) for n in range(half) for pick in picks]
    return mixed


class Pointer:
    """An address that counts in elements. Adding a vector of offsets gives a vector of addresses."""

    __slots__ = ("address", "code", "element")

    def __init__(self, address: Term, element: str) -> None:
        self.address, self.element, self.code = address, element, address.code

    def __add__(self, offset: Integer) -> Pointer:
        if offset == 0:
            return self
        step = offset if isinstance(offset, Term) else self.code.term(offset)
        type = vector_type(POINTER, step.lanes or self.address.lanes)
        return Pointer(self.code.emit(type, f"getelementptr {self.element}, {self.address}, {step}"), self.element)

    def __getitem__(self, offset: Integer) -> Term:
        return (self + offset).load()

    def __setitem__(self, offset: Integer, value: Operand) -> None:
        (self + offset).store(self.code.term(value, self.element))

    @property
    def is_set(self) -> Term:
        return self.code.emit("i1", f"icmp ne {self.address}, null")

    @property
    def _alignment(self) -> int:
        return 1 if self.element == TRUTH else 4

    def load(self, lanes: int = 0, mask: Term | None = None) -> Term:
        """Lanes that are masked off read no memory, and give zero."""
        type = vector_type(self.element, lanes)
        if mask is None and not self.address.lanes:
            return self.code.emit(type, f"load {type}, {self.address}, align {self._alignment}")
        return self._masked("gather" if self.address.lanes else "load", type, mask, None)

    def store(self, value: Term, mask: Term | None = None) -> None:
        if mask is None and not self.address.lanes:
            self.code.line(f"store {value}, {self.address}, align {self._alignment}")
        else:
            self._masked("scatter" if self.address.lanes else "store", value.type, mask, value)

    def _masked(self, kind: str, type: str, mask: Term | None, value: Term | None) -> Term:
        code, lanes = self.code, _split_type(type)[1]
        name = f"llvm.masked.{kind}.{mangled(type)}.{f'v{lanes}' if self.address.lanes else ''}p0"
        where = self.address, code.term(self._alignment, "i32"), mask or code.term(1, vector_type("i1", lanes))
        return code.call(name, "void", value, *where) if value else code.call(name, type, *where, code.term(0, type))

    def prefetch(self, locality: int, writing: bool = False) -> None:
        options = (self.code.term(n, "i32") for n in (int(writing), locality, 1))
        self.code.call("llvm.prefetch.p0", "void", self.address, *options)


class Variable:
    """A local that can be assigned more than once."""

    def __init__(self, initial: Term) -> None:
        self._type, self._place = initial.type, initial.code.at_entry(POINTER, f"alloca {initial.type}")
        self.set(initial)

    def get(self) -> Term:
        return self._place.code.emit(self._type, f"load {self._type}, {self._place}")

    def set(self, value: Operand) -> None:
        self._place.code.line(f"store {self._place.code.term(value, self._type)}, {self._place}")


class Code:
    """The body of one function, which returns nothing."""

    def __init__(self, module: Module, name: str, parameters: Sequence[str], exported: bool) -> None:
        self.module, self.name = module, f"{name}_{UNIQUE}" if exported else name
        self.parameters = [Term(self, type, f"%p{n}") for n, type in enumerate(parameters)]
        self._linkage = "" if exported else "internal "
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def line(self, text: str) -> None:
        self._lines.append(text)

    def emit(self, type: str, instruction: str) -> Term:
        self.line(f"{(name := self._fresh('%v'))} = {instruction}")
        return Term(self, type, name)

    @contextmanager
    def entry(self) -> Iterator[None]:
        """Write straight-line code at the start of the function, where it dominates everything."""
        body, self._lines = self._lines, self._entry
        yield
        self._lines = body

    def at_entry(self, type: str, instruction: str) -> Term:
        with self.entry():
            return self.emit(type, instruction)

    def term(self, value: Operand, type: str = INT) -> Term:
        if isinstance(value, Term):
            return value
        element, lanes = _split_type(type)
        if element in _MANGLED:
            rounded = float(np.float32(value)) if element == "float" else value
            text = "0x" + struct.pack(">d", rounded).hex()
        else:
            text = str(int(value))
        return Term(self, type, f"splat ({element} {text})" if lanes else text)

    def vector(self, element: str, values: Sequence[int]) -> Term:
        return Term(self, vector_type(element, len(values)), f"<{', '.join(f'{element} {n}' for n in values)}>")

    def first_lanes(self, count: Integer, lanes: int) -> Term:
        """A mask of the first `count` lanes."""
        if isinstance(count, int):
            return self.vector("i1", [int(lane < count) for lane in range(lanes)])
        return self.vector("i32", range(lanes)).test("<", count.at_most(lanes).convert("trunc", "i32").splat(lanes))

    def call(self, name: str | Term, result: str, *arguments: Operand | Pointer, flags: str = "") -> Term:
        """Call a function of this module, an external one, or an address."""
        terms = [x.address if isinstance(x, Pointer) else self.term(x) for x in arguments]
        if isinstance(name, str) and name not in self.module.functions:
            self.module.globals[name] = f"declare {result} @{name}({', '.join(term.type for term in terms)})"
        callee = f"@{name}" if isinstance(name, str) else name.name
        instruction = f"call {flags} {result} {callee}({', '.join(map(str, terms))})"
        if result != "void":
            return self.emit(result, instruction)
        self.line(instruction)
        return Term(self, result, "")

    def _jump(self, label: str, next_block: str) -> None:
        self._lines += [f"br label %{label}", f"{next_block}:"]

    @contextmanager
    def when(self, condition: Term) -> Iterator[None]:
        body, end = self._fresh("then"), self._fresh("end")
        self._lines += [f"br {condition}, label %{body}, label %{end}", f"{body}:"]
        yield
        self._jump(end, end)

    def return_if(self, condition: Term) -> None:
        with self.when(condition):
            self._lines += ["ret void", f"{self._fresh('unreached')}:"]

    @contextmanager
    def forever(self) -> Iterator[None]:
        head = self._fresh("again")
        self._jump(head, head)
        yield
        self._jump(head, self._fresh("unreached"))

    @contextmanager
    def loop(self, start: Integer, stop: Integer, step: Integer = 1) -> Iterator[Term]:
        counter = Variable(self.term(start))
        head, body, end = self._fresh("head"), self._fresh("body"), self._fresh("end")
        self._jump(head, head)
        index = counter.get()
        inside = index.test("<", stop)
        self._lines += [f"br {inside}, label %{body}, label %{end}", f"{body}:"]
        yield index
        counter.set(index.binary("add nsw", step))
        self._jump(head, end)

    def text(self) -> str:
        header = f"define {self._linkage}void @{self.name}({', '.join(map(str, self.parameters))}) nounwind {{"
        return "\n".join([header, *self._entry, *self._lines, "ret void", "}"])


class Module:
    def __init__(self) -> None:
        self.functions: dict[str, Code] = {}
        self.globals: dict[str, str] = {}
        self.exports: list[str] = []

    def function(self, name: str, parameters: Sequence[str], *, exported: bool = False) -> Code:
        self.functions[name] = Code(self, name, parameters, exported)
        self.exports += [name] * exported
        return self.functions[name]

    def text(self) -> str:
        return "\n".join([*self.globals.values(), *(code.text() for code in self.functions.values())])
