"""The native code that fills a manifest for new sizes: a list of routines, whose arguments are its own words."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable

from plait._src.engine.backends.cpu import jit
from plait._src.engine.backends.cpu.assembly import INT, POINTER, Module, Pointer, Variable
from plait._src.engine.backends.cpu.routine import Routine
from plait._src.engine.backends.cpu.row_tables import write_sort, write_tables
from plait._src.engine.compiler.memory import GAP
from plait._src.engine.ir.types import ALIGNMENT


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
    position = Variable(code.term(0))
    with code.forever():
        entry = Pointer(entries, INT) + position.get()
        code.return_if(entry[0].test("==", 0) | Pointer(manifest, INT)[fault].test("!=", 0))
        code.call(entry[0].convert("inttoptr", POINTER), "void", manifest, entry + 2, *[0] * 6)
        position.set(position.get() + 2 + entry[1])


def _write_evaluate(module: Module) -> None:
    """Each term has a slot, a coefficient and the position of a given number. A slot gets the sum of its terms."""
    routine = Routine(module, "evaluate")
    words, given, terms, count = *(routine.pointer(INT) for _ in range(3)), routine.integer()
    with routine.code.loop(0, 3 * count, 3) as n:
        words[terms[n]] = 0
    with routine.code.loop(0, 3 * count, 3) as n:
        words[terms[n]] += terms[n + 1] * given[terms[n + 2]]


def _write_check(module: Module) -> None:
    routine = Routine(module, "check")
    fault, margins, count = routine.pointer(INT), routine.pointer(INT), routine.integer()
    with routine.code.loop(0, count) as n, routine.code.when(margins[n].test("<", 0)):
        fault[0] = 1


def _write_place(module: Module) -> None:
    """As `MemoryPlan.offsets`, with the size of the arena after the last offset.

    The buffers are sorted by their places in the arena. Each has that place, and the slots of its size and address.
    """
    routine = Routine(module, "place")
    words, offsets, buffers, arena, count = (
        *(routine.pointer(INT) for _ in range(3)),
        routine.integer(),
        routine.integer(),
    )
    end = Variable(routine.code.term(0))
    offsets[0] = 0
    with routine.code.loop(0, 3 * count, 3) as n:
        offset = offsets[buffers[n]]
        words[buffers[n + 2]] = arena + offset
        end.set(end.get().at_least(offset + (words[buffers[n + 1]] & -ALIGNMENT) + GAP))
        offsets[buffers[n] + 1] = end.get()
