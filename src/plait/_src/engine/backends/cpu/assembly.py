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
INT = "i64"
POINTER = "ptr"
WORD_BYTES = 8
"""Of an `INT` or a `POINTER`."""
BYTE = "i8"
TRUTH = "i8"
"""The element type of a bool, which holds 0 or 1."""
KEEP_IN_L2 = 2
KEEP_IN_L1 = 3
"""The localities of a prefetch."""

Operand: TypeAlias = "Term | float"
Integer: TypeAlias = "Term | int"

_FOR_READING = 0
_DATA_CACHE = 1
_ELEMENTS = {"bool": TRUTH, "int32": "i32", "int64": INT, "float32": "float", "float64": "double"}
_MANGLED = {"float": "f32", "double": "f64"}
_FLOAT_TESTS = {"==": "oeq", "!=": "une", "<": "olt", "<=": "ole", ">": "ogt", ">=": "oge"}
_INTEGER_TESTS = {"==": "eq", "!=": "ne", "<": "slt", "<=": "sle", ">": "sgt", ">=": "sge"}


def element_type(dtype: DType) -> str:
    return _ELEMENTS[dtype.name]


def vector_type(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def _split_type(type: str) -> tuple[str, int]:
    """The element type and the number of lanes, which is 0 for a scalar."""
    if not type.startswith("<"):
        return type, 0
    lanes, _, element = type[1:-1].partition(" x ")
    return element, int(lanes)


def mangled(type: str) -> str:
    """A type as it is spelt in the names of intrinsics."""
    element, lanes = _split_type(type)
    name = _MANGLED.get(element, element)
    return f"v{lanes}{name}" if lanes else name


class Term:
    """A value of the generated code. Integer division and comparison are signed."""

    __slots__ = ("code", "element", "lanes", "name", "type")

    def __init__(self, code: Code, type: str, name: str) -> None:
        self.code = code
        self.type = type
        self.name = name
        self.element, self.lanes = _split_type(type)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def is_float(self) -> bool:
        return self.element in _MANGLED

    def like(self, value: Operand) -> Term:
        """A number as a constant of this type. A term stays as it is."""
        return self.code.term(value, self.type)

    def binary(self, instruction: str, other: Operand) -> Term:
        return self.code.emit(self.type, f"{instruction} {self}, {self.like(other).name}")

    def __add__(self, other: Operand) -> Term:
        if self.is_float:
            return self.binary("fadd", other)
        return self if other == 0 else self.binary("add", other)

    def __mul__(self, other: Operand) -> Term:
        if other == 1:
            return self
        return self.binary("fmul" if self.is_float else "mul", other)

    __radd__ = __add__
    __rmul__ = __mul__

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
        """`chosen` where this flag is set. Two plain numbers are taken for integers."""
        if isinstance(chosen, Term):
            type = chosen.type
        elif isinstance(otherwise, Term):
            type = otherwise.type
        else:
            type = INT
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
        """A vector with this scalar in every lane."""
        type = vector_type(self.element, lanes)
        first = self.code.emit(type, f"insertelement {type} poison, {self}, i64 0")
        return first.shuffle(first, [0] * lanes)

    def lane(self, number: Integer) -> Term:
        return self.code.emit(self.element, f"extractelement {self}, {self.code.term(number)}")

    def with_lane(self, number: Integer, value: Term) -> Term:
        return self.code.emit(self.type, f"insertelement {self}, {value}, {self.code.term(number)}")

    def shuffle(self, other: Term, picks: Sequence[int]) -> Term:
        """The lanes with these numbers, where those of `other` are counted after this vector's."""
        mask = self.code.vector("i32", picks)
        return self.code.emit(vector_type(self.element, len(picks)), f"shufflevector {self}, {other}, {mask}")

    def fold_lanes(self, function: str) -> Term:
        """The sum, maximum or minimum of a vector's lanes."""
        if not self.is_float:
            signed = "add" if function == "add" else f"s{function}"
            return self.code.call(f"llvm.vector.reduce.{signed}.{mangled(self.type)}", self.element, self)
        if function == "add":
            name = f"llvm.vector.reduce.fadd.{mangled(self.type)}"
            zero = self.code.term(-0.0, self.element)
            return self.code.call(name, self.element, zero, self, flags="reassoc")
        return self.code.call(f"llvm.vector.reduce.f{function}imum.{mangled(self.type)}", self.element, self)


def interleaved(vectors: Sequence[Term]) -> list[Term]:
    """The first lane of each vector, then the second of each, and so on. Their number is a power of two."""
    lanes = vectors[0].lanes

    def zipped(left: Term, right: Term, start: int) -> Term:
        """Lanes of each in turn, from `start` on."""
        return left.shuffle(right, [start + lane // 2 + lanes * (lane % 2) for lane in range(lanes)])

    half = len(vectors) // 2
    mixed = list(vectors)
    for _ in range(len(vectors).bit_length() - 1):
        pairs = zip(mixed[:half], mixed[half:], strict=True)
        mixed = []
        for left, right in pairs:
            mixed += [zipped(left, right, 0), zipped(left, right, lanes // 2)]
    return mixed


class Pointer:
    """An address that counts in elements. Adding a vector of offsets gives a vector of addresses."""

    __slots__ = ("address", "code", "element")

    def __init__(self, address: Term, element: str) -> None:
        self.address = address
        self.element = element
        self.code = address.code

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
        name = self._masked_intrinsic("gather" if self.address.lanes else "load", type)
        return self.code.call(name, type, *self._masked_place(mask, lanes), self.code.term(0, type))

    def store(self, value: Term, mask: Term | None = None) -> None:
        if mask is None and not self.address.lanes:
            self.code.line(f"store {value}, {self.address}, align {self._alignment}")
        else:
            name = self._masked_intrinsic("scatter" if self.address.lanes else "store", value.type)
            self.code.call(name, "void", value, *self._masked_place(mask, value.lanes))

    def _masked_intrinsic(self, kind: str, type: str) -> str:
        _, lanes = _split_type(type)
        address_type = f"v{lanes}p0" if self.address.lanes else "p0"
        return f"llvm.masked.{kind}.{mangled(type)}.{address_type}"

    def _masked_place(self, mask: Term | None, lanes: int) -> tuple[Term, Term, Term]:
        """The address, the alignment and the mask, as those intrinsics take them."""
        if mask is None:
            mask = self.code.term(1, vector_type("i1", lanes))
        return self.address, self.code.term(self._alignment, "i32"), mask

    def prefetch(self, locality: int) -> None:
        options = (self.code.term(n, "i32") for n in (_FOR_READING, locality, _DATA_CACHE))
        self.code.call("llvm.prefetch.p0", "void", self.address, *options)


def null(code: Code, element: str) -> Pointer:
    return Pointer(Term(code, POINTER, "null"), element)


def either(condition: Term, chosen: Pointer, otherwise: Pointer) -> Pointer:
    return Pointer(condition.choose(chosen.address, otherwise.address), chosen.element)


class Variable:
    """A local that can be assigned more than once."""

    def __init__(self, initial: Term) -> None:
        self._type = initial.type
        self._place = initial.code.at_entry(POINTER, f"alloca {initial.type}")
        self.set(initial)

    def get(self) -> Term:
        return self._place.code.emit(self._type, f"load {self._type}, {self._place}")

    def set(self, value: Operand) -> None:
        self._place.code.line(f"store {self._place.code.term(value, self._type)}, {self._place}")


class Code:
    """The body of one function, which returns nothing."""

    def __init__(self, module: Module, name: str, parameters: Sequence[str], exported: bool) -> None:
        self.module = module
        self.name = f"{name}_{UNIQUE}" if exported else name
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
        """Write an instruction that has a result of this type."""
        name = self._fresh("%v")
        self.line(f"{name} = {instruction}")
        return Term(self, type, name)

    @contextmanager
    def entry(self) -> Iterator[None]:
        """Write straight-line code at the start of the function, where it dominates everything."""
        body = self._lines
        self._lines = self._entry
        yield
        self._lines = body

    def at_entry(self, type: str, instruction: str) -> Term:
        with self.entry():
            return self.emit(type, instruction)

    def term(self, value: Operand, type: str = INT) -> Term:
        """A number as a constant of this type. A term stays as it is."""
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
        lanes = ", ".join(f"{element} {value}" for value in values)
        return Term(self, vector_type(element, len(values)), f"<{lanes}>")

    def first_lanes(self, count: Integer, lanes: int) -> Term:
        """A mask of the first `count` lanes."""
        if isinstance(count, int):
            return self.vector("i1", [int(lane < count) for lane in range(lanes)])
        limit = count.at_most(lanes).convert("trunc", "i32").splat(lanes)
        return self.vector("i32", range(lanes)).test("<", limit)

    def call(self, name: str | Term, result: str, *arguments: Operand | Pointer, flags: str = "") -> Term:
        """Call a function of this module, an external one, or an address."""
        terms = [x.address if isinstance(x, Pointer) else self.term(x) for x in arguments]
        if isinstance(name, str) and name not in self.module.functions:
            types = ", ".join(term.type for term in terms)
            self.module.globals[name] = f"declare {result} @{name}({types})"
        callee = f"@{name}" if isinstance(name, str) else name.name
        passed = ", ".join(map(str, terms))
        instruction = f"call {flags} {result} {callee}({passed})"
        if result != "void":
            return self.emit(result, instruction)
        self.line(instruction)
        return Term(self, result, "")

    def _jump(self, label: str, next_block: str) -> None:
        self._lines += [f"br label %{label}", f"{next_block}:"]

    @contextmanager
    def when(self, condition: Term) -> Iterator[None]:
        body = self._fresh("then")
        end = self._fresh("end")
        self._lines += [f"br {condition}, label %{body}, label %{end}", f"{body}:"]
        yield
        self._jump(end, end)

    def return_if(self, condition: Term) -> None:
        with self.when(condition):
            unreached = self._fresh("unreached")
            self._lines += ["ret void", f"{unreached}:"]

    @contextmanager
    def forever(self) -> Iterator[None]:
        head = self._fresh("again")
        self._jump(head, head)
        yield
        self._jump(head, self._fresh("unreached"))

    @contextmanager
    def loop(self, start: Integer, stop: Integer, step: Integer = 1) -> Iterator[Term]:
        counter = Variable(self.term(start))
        head = self._fresh("head")
        body = self._fresh("body")
        end = self._fresh("end")
        self._jump(head, head)
        index = counter.get()
        inside = index.test("<", stop)
        self._lines += [f"br {inside}, label %{body}, label %{end}", f"{body}:"]
        yield index
        counter.set(index.binary("add nsw", step))
        self._jump(head, end)

    def text(self) -> str:
        parameters = ", ".join(map(str, self.parameters))
        header = f"define {self._linkage}void @{self.name}({parameters}) nounwind {{"
        return "\n".join([header, *self._entry, *self._lines, "ret void", "}"])


class Module:
    """Functions that are compiled together. `globals` has the line that declares each other name."""

    def __init__(self) -> None:
        self.functions: dict[str, Code] = {}
        self.globals: dict[str, str] = {}
        self.exports: list[str] = []

    def function(self, name: str, parameters: Sequence[str], *, exported: bool = False) -> Code:
        self.functions[name] = Code(self, name, parameters, exported)
        if exported:
            self.exports.append(name)
        return self.functions[name]

    def text(self) -> str:
        return "\n".join([*self.globals.values(), *(code.text() for code in self.functions.values())])
