"""The native loop that runs a table of commands on every thread, and the barrier between commands."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from plait._src.engine.backends.cpu.assembly import INT, POINTER, TRUTH, Code, Integer, Module, Pointer, Term, Variable
from plait._src.engine.backends.cpu.nests import vector_loop
from plait._src.engine.backends.cpu.routine import Routine
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.backends.signatures import Filling


class Command(NamedTuple):
    """One row of the table: the call of a routine or, if there is none, a loop over the `body` commands that follow.

    A loop's shares divide the sequences among the threads, which then need no barrier until it ends. If the first
    share is -1, all threads work on each command together. A slot is a place in the manifest.
    """

    position: int
    routine: int = 0
    argument_slots: int = 0
    """The address of a list of them."""
    rows_slot: int = 0
    lag: int = 0
    """Of a loop, the largest in its body."""
    body: int = 0
    starts_slot: int = 0
    steps_slot: int = 0
    shares_slot: int = 0
    direction: int = 0
    going_slot: int = 0
    """Of a loop that may end early: a bool for each manifest, which says whether its sequence goes on."""
    first_counter: int = 0
    end_counter: int = 1 << 62
    """A loop runs only this range of its iterations."""


COMMAND_WORDS = len(Command._fields)
WORD = Command(*range(COMMAND_WORDS))
"""The place of each field in a command."""
STOPWATCH = 0
"""The word of a manifest that may point to a count of ticks for each position in the table."""

# The words of the state that threads share. What different threads write is in different cache lines.
ARRIVED, GENERATION = 0, 16
JOB_COMMANDS, JOB_COUNT, JOB_MANIFEST, STOP = 32, 33, 34, 35
THREADS, ACQUIRE, RELEASE, OWN_NUMBER, GRANTED = 48, 49, 50, 51, 52
FIRST_THREAD, THREAD_WORDS = 64, 16
SLEEPING, LOCK = 0, 1

_SPINS = 3000
"""Some tens of microseconds. Waiting longer than that, a thread sleeps and leaves its core to others."""
_SPINS_FOR_A_JOB = 4 * _SPINS
"""Longer than Python takes between two training steps, since waking a thread costs as much again."""
_FLUSH_DENORMALS = 0x8040
_ARM_YIELD = 1
_ARM_FULL_SYSTEM = 15


def driver_library(target: Target) -> Module:
    module = Module()
    _write_barrier(module, target)
    _write_loop(module)
    _write_run(module)
    _write_entries(module, target)
    _write_clear(module)
    return module


def _as_pointer(word: Term) -> Pointer:
    return Pointer(word.convert("inttoptr", POINTER), INT)


def _read(place: Pointer) -> Term:
    return place.code.emit(INT, f"load atomic i64, {place.address} seq_cst, align 8")


def _modify(operation: str, place: Pointer, value: int) -> Term:
    return place.code.emit(INT, f"atomicrmw {operation} {place.address}, i64 {value} seq_cst")


def _pause(code: Code, target: Target) -> None:
    """Tell the processor that this thread is only waiting."""
    if target.is_x86:
        code.call("llvm.x86.sse2.pause", "void")
    elif target.is_arm:
        code.call("llvm.aarch64.hint", "void", code.term(_ARM_YIELD, "i32"))
        # Most cores take no time over a yield, so the spins would end too soon. Emptying the pipeline does take time.
        code.call("llvm.aarch64.isb", "void", code.term(_ARM_FULL_SYSTEM, "i32"))


def _write_barrier(module: Module, target: Target) -> None:
    """Sleeping uses a lock of Python's own portable kind as a semaphore. It needs no GIL."""
    code = module.function("barrier", [POINTER, INT, INT, INT])
    state, (thread, threads, spins) = Pointer(code.parameters[0], INT), code.parameters[1:]
    code.return_if(threads.test("==", 1))
    generation = _read(state + GENERATION)
    is_last = _modify("add", state + ARRIVED, 1).test("==", threads - 1)
    with code.when(is_last):
        state[ARRIVED] = 0
        _modify("add", state + GENERATION, 1)
        with code.loop(0, threads) as other:
            theirs = state + other * THREAD_WORDS + FIRST_THREAD
            with (
                code.when(_read(theirs + SLEEPING).test("==", 1)),
                code.when(_modify("xchg", theirs + SLEEPING, 0).test("==", 1)),
            ):
                code.call(_as_pointer(state[RELEASE]).address, "void", theirs[LOCK])
    code.return_if(is_last)
    with code.loop(0, spins):
        code.return_if(_read(state + GENERATION).test("!=", generation))
        _pause(code, target)
    mine = state + thread * THREAD_WORDS + FIRST_THREAD
    with code.forever():
        _modify("xchg", mine + SLEEPING, 1)
        # Whoever clears the flag decides: if another thread does, it also releases the lock, which must be taken.
        with code.when(_read(state + GENERATION).test("!=", generation)):
            code.return_if(_modify("xchg", mine + SLEEPING, 0).test("==", 1))
        code.call(_as_pointer(state[ACQUIRE]).address, "i32", mine[LOCK], code.term(1, "i32"))
        code.return_if(_read(state + GENERATION).test("!=", generation))


def _call(code: Code, command: Pointer, manifest: Pointer, *arguments: Integer) -> None:
    code.call(
        _as_pointer(command[WORD.routine]).address,
        "void",
        manifest,
        _as_pointer(command[WORD.argument_slots]),
        *arguments,
    )


@contextmanager
def _timed(code: Code, command: Pointer, manifest: Pointer, thread: Term) -> Iterator[None]:
    def add_counter(sign: int) -> None:
        with code.when(manifest[STOPWATCH].test("!=", 0) & thread.test("==", 0)):
            ticks = _as_pointer(manifest[STOPWATCH]) + command[WORD.position]
            ticks[0] = ticks[0] + code.call("llvm.readcyclecounter", INT) * sign

    add_counter(-1)
    yield
    add_counter(1)


def _write_loop(module: Module) -> None:
    code = module.function("loop", [POINTER, POINTER, POINTER, INT, INT])
    (state, header, manifest), (thread, threads) = (Pointer(p, INT) for p in code.parameters[:3]), code.parameters[3:]
    starts, shares = _as_pointer(manifest[header[WORD.starts_slot]]), _as_pointer(manifest[header[WORD.shares_slot]])
    steps = manifest[header[WORD.steps_slot]]
    apart = threads.test(">", 1) & shares[0].test(">=", 0)
    low, high = apart.choose(shares[thread], 0), apart.choose(shares[thread + 1], 1 << 60)
    part, parts = apart.choose(0, thread), apart.choose(1, threads)
    end = (steps + header[WORD.lag]).at_most(header[WORD.end_counter])

    def own_rows(time: Term) -> tuple[Term, Term]:
        return starts[time] + low, starts[time + 1].at_most(starts[time] + high)

    with code.loop(header[WORD.first_counter], end) as counter:
        with code.when(header[WORD.going_slot].test("!=", 0) & counter.test(">", 0)):
            going = Pointer(_as_pointer(manifest[header[WORD.going_slot]]).address, TRUTH)
            code.return_if(_are_all_false(going, *own_rows(counter - 1)))
        with code.loop(0, header[WORD.body]) as n:
            command = header + (n + 1) * COMMAND_WORDS
            done = counter - command[WORD.lag]
            with code.when(done.test(">=", 0) & done.test("<", steps)):
                begin, stop = own_rows(header[WORD.direction].test(">", 0).choose(done, steps - 1 - done))
                with _timed(code, command, manifest, thread):
                    with code.when(begin.test("<", stop)):
                        _call(code, command, manifest, begin, stop, part, parts, thread, counter)
                    code.call("barrier", "void", state, thread, parts, _SPINS)


def _are_all_false(truths: Pointer, begin: Term, end: Term) -> Term:
    found = Variable(truths.code.term(0, TRUTH))
    with truths.code.loop(begin, end) as n:
        found.set(found.get() | truths[n])
    return found.get().test("==", 0)


def _write_run(module: Module) -> None:
    code = module.function("run", [POINTER, POINTER, INT, POINTER, INT, INT])
    state, commands, count, manifest, thread, threads = code.parameters
    position, words = Variable(code.term(0)), Pointer(manifest, INT)
    with code.forever():
        code.return_if(position.get().test(">=", count))
        command = Pointer(commands, INT) + position.get() * COMMAND_WORDS
        with _timed(code, command, words, thread):
            with code.when(command[WORD.routine].test("==", 0)):
                code.call("loop", "void", state, command, manifest, thread, threads)
                position.set(position.get() + command[WORD.body])
            with code.when(command[WORD.routine].test("!=", 0)):
                _call(code, command, words, 0, words[command[WORD.rows_slot]], thread, threads, thread, 0)
            code.call("barrier", "void", state, thread, threads, _SPINS)
        position.set(position.get() + 1)


@contextmanager
def _flushing_denormals(code: Code, target: Target) -> Iterator[None]:
    """Gradients that fade along a sequence end as denormals, which x86 handles a hundred times slower."""
    if not target.is_x86:
        yield
        return
    saved, changed = (Pointer(code.at_entry(POINTER, "alloca i32"), "i32") for _ in range(2))
    code.call("llvm.x86.sse.stmxcsr", "void", saved)
    changed[0] = saved[0] | _FLUSH_DENORMALS
    code.call("llvm.x86.sse.ldmxcsr", "void", changed)
    yield
    code.call("llvm.x86.sse.ldmxcsr", "void", saved)


def _write_entries(module: Module, target: Target) -> None:
    code = module.function("run_alone", [POINTER, INT, POINTER], exported=True)
    with _flushing_denormals(code, target):
        code.call("run", "void", code.parameters[0], *code.parameters, 0, 1)

    code = module.function("read_counter", [POINTER], exported=True)
    Pointer(code.parameters[0], INT)[0] = code.call("llvm.readcyclecounter", INT)

    code = module.function("run_rows", [POINTER, POINTER, INT, INT], exported=True)
    with _flushing_denormals(code, target):
        _call(
            code, Pointer(code.parameters[0], INT), Pointer(code.parameters[1], INT), *code.parameters[2:], 0, 1, 0, 0
        )

    code = module.function("run_together", [POINTER, INT, INT, INT], exported=True)
    state, (commands, count, manifest) = Pointer(code.parameters[0], INT), code.parameters[1:]
    state[JOB_COMMANDS], state[JOB_COUNT], state[JOB_MANIFEST] = commands, count, manifest
    code.call("barrier", "void", state, 0, state[THREADS], _SPINS)
    with _flushing_denormals(code, target):
        code.call("run", "void", state, _as_pointer(commands), count, _as_pointer(manifest), 0, state[THREADS])

    code = module.function("join_in", [POINTER], exported=True)
    state = Pointer(code.parameters[0], INT)
    thread, granted = (
        code.call(_as_pointer(state[n]).address, "i32").convert("sext", INT) for n in (OWN_NUMBER, GRANTED)
    )
    with code.when(granted.test("!=", state[THREADS])):
        _modify("xchg", state + STOP, 1)
    code.return_if(granted.test("!=", state[THREADS]))
    job = _as_pointer(state[JOB_COMMANDS]), state[JOB_COUNT], _as_pointer(state[JOB_MANIFEST])
    with _flushing_denormals(code, target):
        code.call("run", "void", state, *job, thread, state[THREADS])

    code = module.function("serve", [POINTER, INT], exported=True)
    state, thread = Pointer(code.parameters[0], INT), code.parameters[1]
    with code.forever():
        code.call("barrier", "void", state, thread, state[THREADS], _SPINS_FOR_A_JOB)
        code.return_if(state[STOP].test("!=", 0))
        job = _as_pointer(state[JOB_COMMANDS]), state[JOB_COUNT], _as_pointer(state[JOB_MANIFEST])
        with _flushing_denormals(code, target):
            code.call("run", "void", state, *job, thread, state[THREADS])


def _write_clear(module: Module) -> None:
    """Serves every element type."""
    routine = Routine(module, "clear")
    given = routine.take(Filling, "i32")
    memory, size, bits = given.memory, given.bytes, given.pattern
    pattern = routine.code.emit("<16 x i32>", f"bitcast {bits.splat(8)} to <16 x i32>")
    for index, mask in vector_loop(routine.code, *routine.share(size // 4, 32), 16):
        (memory + index).store(pattern, mask)
    with routine.code.when(routine.part.test("==", 0)), routine.code.loop(size - size % 4, size) as index:
        Pointer(memory.address, TRUTH)[index] = bits.convert("trunc", TRUTH)
