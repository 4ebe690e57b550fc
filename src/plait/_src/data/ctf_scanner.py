"""The native loop that turns CTF text into numbers. NumPy's text parsers are several times too slow for it.

It only marks a line as bad; `_ctf_faults` says why.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plait._src.engine.backends.cpu.assembly import INT, POINTER, Module, Pointer, Term, Variable
from plait._src.engine.ir.types import FLOAT32, Array, DType

NO_ID, NUMBER_ID, NAME_ID = range(3)

_HASH_FACTOR = 0x100000001B3
_FULL_MANTISSA, _HUGE = 10**17, 1 << 40
_POWERS_OF_TEN = np.array([float(10**n) for n in range(309)])
_NAME, _WIDTH, _IS_SPARSE, _SAMPLES, _ENTRIES, _LAST_LINE, _ADDRESSES = range(7)
"""A field's record. It ends with the addresses of the arrays of its `Samples`."""
_LINE_RECORD = _START, _ID, _ID_KIND, _IS_BAD = range(4)
_ARRAYS = ("i8", "double", INT, INT, INT)


class Field(NamedTuple):
    name: bytes
    width: int
    is_sparse: bool


class Samples(NamedTuple):
    """One field's samples: the line of each, where each one's entries start (and the last ends), and the entries."""

    lines: Array
    starts: Array
    values: Array
    columns: Array


@dataclass(frozen=True)
class Scan:
    """The first four arrays have an element for each line that holds more than blanks and comments."""

    starts: Array
    id_hashes: Array
    id_kinds: Array
    is_bad: Array
    fields: list[Samples]


def scan(text: bytes, fields: Sequence[Field], dtype: DType) -> Scan:
    """Scan text of less than 2 GB. It must end with a newline, at which every loop stops."""
    assert text.endswith(b"\n")
    characters = np.frombuffer(text, np.uint8)
    # No array can overflow: a line ends with a control character, it holds a field at most once, and an entry
    # is only kept if it has a digit and is followed by another character.
    most_lines, most_entries = int(np.count_nonzero(characters <= ord("\r"))) + 1, len(text) // 2 + 1
    found = [_room(field, most_lines, most_entries, dtype) for field in fields]
    records = np.array(
        [
            [_hash(field.name), field.width, field.is_sparse, 0, 0, -1, *(array.ctypes.data for array in samples)]
            for field, samples in zip(fields, found, strict=True)
        ],
        np.int64,
    )
    lines, line_count = np.empty((most_lines, len(_LINE_RECORD)), np.int64), np.zeros(1, np.int64)
    arrays = characters, _POWERS_OF_TEN, records, lines, line_count
    _native(dtype)(*(array.ctypes.data for array in arrays), len(text), len(fields))
    for samples, (count, entries, is_sparse) in zip(found, records[:, [_SAMPLES, _ENTRIES, _IS_SPARSE]], strict=True):
        for array, size in zip(samples, (count, count + 1, entries, entries * is_sparse), strict=True):
            array.resize(size, refcheck=False)  # Gives the rest back without a copy. Nothing else refers to it.
    lines = lines[: line_count[0]]
    return Scan(lines[:, _START], lines[:, _ID], lines[:, _ID_KIND], lines[:, _IS_BAD] != 0, found)


def _room(field: Field, lines: int, entries: int, dtype: DType) -> Samples:
    columns = np.empty(entries * field.is_sparse, np.int32)
    return Samples(np.empty(lines, np.int32), np.zeros(lines, np.int32), np.empty(entries, dtype), columns)


def _hash(name: bytes) -> int:
    unsigned = functools.reduce(lambda total, byte: (total * _HASH_FACTOR + byte - ord("0")) % 2**64, name, 1)
    return unsigned - (unsigned >> 63 << 64)


@functools.cache
def _native(dtype: DType) -> Callable[..., None]:
    from plait._src.engine.backends.cpu.jit import link

    module = Module()
    _Scanner(module, dtype).write_lines()
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(_ARRAYS), *[ctypes.c_int64] * 2)
    return signature(link(module)["scan"])


def _count(condition: Term) -> Term:
    return condition.convert("zext", INT)


def _not(condition: Term) -> Term:
    return condition.binary("xor", 1)


class _Scanner:
    """Writes the function. Each `write_` method starts at the current character and stops after what it names."""

    def __init__(self, module: Module, dtype: DType) -> None:
        self.real, self.largest = "float" if dtype == FLOAT32 else "double", float(np.finfo(dtype).max)
        code = self.code = module.function("scan", [POINTER] * len(_ARRAYS) + [INT] * 2, exported=True)
        arrays = [Pointer(address, element) for address, element in zip(code.parameters, _ARRAYS, strict=False)]
        self.text, self.powers, self.fields, self.lines, self.line_count = arrays
        self.size, self.field_count = code.parameters[len(_ARRAYS) :]
        self.at, self.line, self.is_bad = self.integer(), self.integer(), Variable(code.term(0, "i1"))
        self._labels = itertools.count()

    def integer(self, value: Term | int = 0) -> Variable:
        return Variable(self.code.term(value))

    @contextmanager
    def as_long_as(self, condition: Callable[[], Term]) -> Iterator[None]:
        head, body, end = (f"while{next(self._labels)}" for _ in range(3))
        self.code.line(f"br label %{head}\n{head}:")
        self.code.line(f"br {condition()}, label %{body}, label %{end}\n{body}:")
        yield
        self.code.line(f"br label %{head}\n{end}:")

    def character(self) -> Term:
        return self.code.emit("i8", f"load i8, {(self.text + self.at.get()).address}").convert("zext", INT)

    def sees(self, characters: str) -> Term:
        found = self.character()
        return functools.reduce(Term.__or__, [found.test("==", ord(x)) for x in characters])

    def sees_digit(self) -> Term:
        return self.code.emit("i1", f"icmp ult {self.character() - ord('0')}, 10")

    def step(self, count: Term | int = 1) -> None:
        self.at.set(self.at.get() + count)

    def reject(self, condition: Term) -> None:
        self.is_bad.set(self.is_bad.get() | condition)

    def write_blanks(self) -> None:
        with self.as_long_as(lambda: self.sees(" \t")):
            self.step()

    def write_until(self, characters: str) -> None:
        with self.as_long_as(lambda: _not(self.sees(characters))):
            self.step()

    def write_word(self, seed: int) -> tuple[Term, Term]:
        """Its hash, which from a seed of 0 ignores leading zeros, and its kind as an id."""
        total, kind = self.integer(seed), self.integer(NO_ID)
        with self.as_long_as(lambda: _not(self.sees(" \t|\r\n"))):
            total.set(total.get() * _HASH_FACTOR + (self.character() - ord("0")))
            kind.set(self.sees_digit().choose(NUMBER_ID, NAME_ID).at_least(kind.get()))
            self.step()
        return total.get(), kind.get()

    def write_lines(self) -> None:
        with self.as_long_as(lambda: self.at.get().test("<", self.size)):
            self.is_bad.set(0)
            self.write_blanks()
            start, has_data = self.at.get(), Variable(self.code.term(0, "i1"))
            id_hash, id_kind = self.write_word(0)
            self.write_blanks()
            self.reject(id_kind.test("!=", NO_ID) & _not(self.sees("|")))
            with self.as_long_as(lambda: self.sees("|") & _not(self.is_bad.get())):
                self.step()
                with self.code.when(_not(self.sees("#"))):
                    has_data.set(1)
                    self.write_field()
                self.write_until("|\r\n")
            self.write_until("\r\n")
            self.step()
            record = self.lines + self.line.get() * len(_LINE_RECORD)
            record[_START], record[_ID], record[_ID_KIND] = start, id_hash, id_kind
            record[_IS_BAD] = _count(self.is_bad.get())
            self.line.set(self.line.get() + _count(has_data.get() | self.is_bad.get()))
        self.line_count[0] = self.line.get()

    def write_field(self) -> None:
        name, kind = self.write_word(1)
        self.reject(kind.test("==", NO_ID))
        with self.code.loop(0, self.field_count) as number:
            record = self.fields + number * (_ADDRESSES + len(Samples._fields))
            with self.code.when(record[_NAME].test("==", name)):
                self.reject(record[_LAST_LINE].test("==", self.line.get()))
                with self.code.when(_not(self.is_bad.get())):
                    self.write_sample(record)

    def write_sample(self, record: Pointer) -> None:
        owners, starts, values, columns = (
            Pointer(record[_ADDRESSES + n].convert("inttoptr", POINTER), element)
            for n, element in enumerate(("i32", "i32", self.real, "i32"))
        )
        width, first, is_sparse = record[_WIDTH], record[_ENTRIES], record[_IS_SPARSE].test("!=", 0)
        entry = self.integer(first)
        self.write_blanks()
        with self.as_long_as(lambda: _not(self.sees("|\r\n") | self.is_bad.get())):
            with self.code.when(is_sparse):
                column = self.write_whole_number()
                self.reject(column.test(">=", width) | _not(colon := self.sees(":")))
                self.step(_count(colon))
                columns[entry.get()] = column.convert("trunc", "i32")
            values[entry.get()] = self.write_number()
            entry.set(entry.get() + 1)
            self.write_blanks()
        self.reject(_not(is_sparse) & (entry.get() - first).test("!=", width))
        with self.code.when(_not(self.is_bad.get())):
            end, sample = entry.get(), record[_SAMPLES]
            owners[sample], starts[sample + 1] = self.line.get().convert("trunc", "i32"), end.convert("trunc", "i32")
            record[_SAMPLES], record[_ENTRIES], record[_LAST_LINE] = sample + 1, end, self.line.get()

    def write_whole_number(self) -> Term:
        total = self.integer()
        self.reject(_not(self.sees_digit()))
        with self.as_long_as(self.sees_digit):
            total.set((total.get() * 10 + (self.character() - ord("0"))).at_most(_HUGE))
            self.step()
        return total.get()

    def write_sign(self) -> Term:
        is_negative = self.sees("-")
        with self.code.when(_not(self.sees_digit())):
            self.step(_count(self.sees("+-")))
        return is_negative

    def write_digits(self, mantissa: Variable, exponent: Variable, places: int) -> Term:
        """Whether there were any. Each one moves the exponent by `places`, and by one more if it is not kept."""
        found = self.sees_digit()
        with self.as_long_as(self.sees_digit):
            is_full = mantissa.get().test(">=", _FULL_MANTISSA)
            mantissa.set(is_full.choose(mantissa.get(), mantissa.get() * 10 + (self.character() - ord("0"))))
            exponent.set(exponent.get() + _count(is_full) + places)
            self.step()
        return found

    def write_number(self) -> Term:
        mantissa, exponent, is_negative = self.integer(), self.integer(), self.write_sign()
        has_digits = Variable(self.write_digits(mantissa, exponent, 0))
        with self.code.when(_not(self.sees(" "))):
            with self.code.when(self.sees(".")):
                self.step()
                has_digits.set(self.write_digits(mantissa, exponent, -1) | has_digits.get())
            with self.code.when(self.sees("eE")):
                self.step()
                is_small, power = self.write_sign(), self.write_whole_number()
                exponent.set(exponent.get() + is_small.choose(-power, power))
            self.reject(_not(self.sees(" \t|\r\n")))
        self.reject(_not(has_digits.get()))
        size, power = Variable(mantissa.get().convert("sitofp", self.real)), exponent.get()
        with self.code.when(power.test("!=", 0)):
            scaled, left = mantissa.get().convert("sitofp", "double"), power.at_least(-power)
            for _ in range(1 + (self.real == "double")):  # The smallest doubles lie beyond the table's last power.
                places = left.at_most(len(_POWERS_OF_TEN) - 1)
                scale, left = self.powers[places], left - places
                scaled = power.test("<", 0).choose(scaled / scale, scaled * scale)
            size.set(scaled if self.real == "double" else scaled.convert("fptrunc", "float"))
            self.reject(size.get().test(">", self.largest))
        return is_negative.choose(-size.get(), size.get())
