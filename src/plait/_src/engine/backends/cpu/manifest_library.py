"""The native code that fills a manifest for new sizes: a list of routines, whose arguments are its own words."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import NamedTuple

from plait._src.engine.backends.cpu import jit
from plait._src.engine.backends.cpu.assembly import INT, POINTER, Module, Pointer, Variable
from plait._src.engine.backends.cpu.routine import Duty, Routine
from plait._src.engine.backends.cpu.row_tables import write_sort, write_tables
from plait._src.engine.compiler.memory import GAP
from plait._src.engine.ir.types import ALIGNMENT


class Addend(NamedTuple):
    """A slot gets the sum of its addends. Each is a coefficient times the given number at a position."""

    slot: int
    coefficient: int
    position: int


class PlacedBuffer(NamedTuple):
    """A buffer's slot in the arena, and the manifest's slots for its size and its address."""

    arena_slot: int
    size_slot: int
    address_slot: int


# The place of each field among the words of its entry.
_ADDEND = Addend(*range(len(Addend._fields)))
_BUFFER = PlacedBuffer(*range(len(PlacedBuffer._fields)))
_ROUTINE, _ARGUMENT_COUNT, _ARGUMENT_SLOTS = range(3)


@functools.cache
def manifest_routines() -> dict[str, int]:
    module = Module()
    for write in (_write_run, _write_evaluate, _write_check, _write_place, write_sort, write_tables):
        write(module)
    return jit.link(module)


@functools.cache
def run_routines() -> Callable[[int, int, int], None]:
    """Takes a list of routines, a manifest, and the slot of a word that ends the list once it is set.

    Each entry has a routine's address, its number of arguments, and their slots. An address of 0 follows the last.
    """
    return ctypes.PYFUNCTYPE(None, *[ctypes.c_int64] * 3)(manifest_routines()["run"])


def _write_run(module: Module) -> None:
    code = module.function("run", [POINTER, POINTER, INT], exported=True)
    entries, manifest, fault = code.parameters
    unread_duty = Duty(begin=0, end=0, parts=0)
    position = Variable(code.term(0))
    with code.forever():
        entry = Pointer(entries, INT) + position.get()
        code.return_if(entry[_ROUTINE].test("==", 0) | Pointer(manifest, INT)[fault].test("!=", 0))
        routine = entry[_ROUTINE].convert("inttoptr", POINTER)
        code.call(routine, "void", manifest, entry + _ARGUMENT_SLOTS, *unread_duty)
        position.set(position.get() + _ARGUMENT_SLOTS + entry[_ARGUMENT_COUNT])


def _write_evaluate(module: Module) -> None:
    routine = Routine(module, "evaluate")
    words = routine.pointer(INT)
    given = routine.pointer(INT)
    addends = routine.pointer(INT)
    count = routine.integer()
    with routine.code.loop(0, count * len(_ADDEND), len(_ADDEND)) as n:
        words[addends[n + _ADDEND.slot]] = 0
    with routine.code.loop(0, count * len(_ADDEND), len(_ADDEND)) as n:
        slot = addends[n + _ADDEND.slot]
        words[slot] += addends[n + _ADDEND.coefficient] * given[addends[n + _ADDEND.position]]


def _write_check(module: Module) -> None:
    """Sets the word at `fault` if any margin is negative."""
    routine = Routine(module, "check")
    fault = routine.pointer(INT)
    margins = routine.pointer(INT)
    count = routine.integer()
    with routine.code.loop(0, count) as n, routine.code.when(margins[n].test("<", 0)):
        fault[0] = 1


def _write_place(module: Module) -> None:
    """As `MemoryPlan.offsets`, with the size of the arena after the last offset.

    The buffers are sorted by their slots in the arena.
    """
    routine = Routine(module, "place")
    words = routine.pointer(INT)
    offsets = routine.pointer(INT)
    buffers = routine.pointer(INT)
    arena = routine.integer()
    count = routine.integer()
    end = Variable(routine.code.term(0))
    offsets[0] = 0
    with routine.code.loop(0, count * len(_BUFFER), len(_BUFFER)) as n:
        offset = offsets[buffers[n + _BUFFER.arena_slot]]
        words[buffers[n + _BUFFER.address_slot]] = arena + offset
        end_so_far = end.get()
        size = words[buffers[n + _BUFFER.size_slot]] & -ALIGNMENT
        end.set(end_so_far.at_least(offset + size + GAP))
        offsets[buffers[n + _BUFFER.arena_slot] + 1] = end.get()
