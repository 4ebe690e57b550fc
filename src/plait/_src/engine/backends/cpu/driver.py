"""The native loop that runs a table of commands on every thread, and the barrier between commands."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from plait._src.engine.backends.cpu.assembly import (
    INT,
    POINTER,
    TRUTH,
    WORD_BYTES,
    Code,
    Module,
    Pointer,
    Term,
    Variable,
    vector_type,
)
from plait._src.engine.backends.cpu.nests import vector_loop
from plait._src.engine.backends.cpu.routine import Duty, Routine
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
    """Of a loop that may end early: a bool for each frame, which says whether its sequence goes on."""
    first_counter: int = 0
    end_counter: int = 1 << 62
    """A loop runs only this range of its iterations."""


COMMAND_WORDS = len(Command._fields)
WORD = Command(*range(COMMAND_WORDS))
"""The place of each field in a command."""
STOPWATCH = 0
"""The word of a manifest that may point to a count of ticks for each position in the table."""

# The words of the state that threads share. What different threads write is in different cache lines.
ARRIVED = 0
"""How many threads wait at the barrier."""
GENERATION = 16
"""How often the barrier has opened."""
JOB_COMMANDS = 32
JOB_COUNT = 33
JOB_MANIFEST = 34
STOP = 35
THREADS = 48
# The addresses of functions: Python's for a lock, and OpenMP's for a thread's number and for how many there are.
ACQUIRE = 49
RELEASE = 50
OWN_NUMBER = 51
GRANTED = 52
FIRST_THREAD = 64
THREAD_WORDS = 16

# Among each thread's own words.
SLEEPING = 0
LOCK = 1

WAIT_FOR_LOCK = 1
"""The last argument of Python's function that acquires one."""

_SPINS = 3000
"""Some tens of microseconds. Waiting longer than that, a thread sleeps and leaves its core to others."""
_SPINS_FOR_A_JOB = 4 * _SPINS
"""Longer than Python takes between two training steps, since waking a thread costs as much again."""
_ALL_SEQUENCES = 1 << 60
_FLUSH_DENORMALS = 0x8040
_ARM_YIELD = 1
_ARM_FULL_SYSTEM = 15


def driver_library(target: Target) -> Module:
    module = Module()
    _write_barrier(module, target)
    _write_loop(module)
    _write_run(module)
    _write_run_alone(module, target)
    _write_read_counter(module)
    _write_run_rows(module, target)
    _write_run_together(module, target)
    _write_join_in(module, target)
    _write_serve(module, target)
    _write_clear(module)
    return module


def _as_pointer(word: Term) -> Pointer:
    return Pointer(word.convert("inttoptr", POINTER), INT)


def _atomic_read(place: Pointer) -> Term:
    return place.code.emit(INT, f"load atomic i64, {place.address} seq_cst, align 8")


def _atomic_modify(operation: str, place: Pointer, value: int) -> Term:
    """Returns what was there before."""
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
    state_address, thread, threads, spins = code.parameters
    state = Pointer(state_address, INT)
    code.return_if(threads.test("==", 1))
    generation = _atomic_read(state + GENERATION)
    is_last = _atomic_modify("add", state + ARRIVED, 1).test("==", threads - 1)
    with code.when(is_last):
        state[ARRIVED] = 0
        _atomic_modify("add", state + GENERATION, 1)
        with code.loop(0, threads) as other:
            other_words = state + other * THREAD_WORDS + FIRST_THREAD
            with (
                code.when(_atomic_read(other_words + SLEEPING).test("==", 1)),
                code.when(_atomic_modify("xchg", other_words + SLEEPING, 0).test("==", 1)),
            ):
                code.call(_as_pointer(state[RELEASE]).address, "void", other_words[LOCK])
    code.return_if(is_last)
    with code.loop(0, spins):
        code.return_if(_atomic_read(state + GENERATION).test("!=", generation))
        _pause(code, target)
    own_words = state + thread * THREAD_WORDS + FIRST_THREAD
    with code.forever():
        _atomic_modify("xchg", own_words + SLEEPING, 1)
        # Whoever clears the flag decides: if another thread does, it also releases the lock, which must be taken.
        with code.when(_atomic_read(state + GENERATION).test("!=", generation)):
            code.return_if(_atomic_modify("xchg", own_words + SLEEPING, 0).test("==", 1))
        code.call(_as_pointer(state[ACQUIRE]).address, "i32", own_words[LOCK], code.term(WAIT_FOR_LOCK, "i32"))
        code.return_if(_atomic_read(state + GENERATION).test("!=", generation))


def _call_routine(command: Pointer, manifest: Pointer, duty: Duty) -> None:
    routine = _as_pointer(command[WORD.routine])
    slots = _as_pointer(command[WORD.argument_slots])
    command.code.call(routine.address, "void", manifest, slots, *duty)


@contextmanager
def _timed(code: Code, command: Pointer, manifest: Pointer, thread: Term) -> Iterator[None]:
    """If the call has a stopwatch, the first thread adds the block's ticks to the command's count."""

    def add_counter(sign: int) -> None:
        with code.when(manifest[STOPWATCH].test("!=", 0) & thread.test("==", 0)):
            ticks = _as_pointer(manifest[STOPWATCH]) + command[WORD.position]
            ticks[0] = ticks[0] + code.call("llvm.readcyclecounter", INT) * sign

    add_counter(-1)
    yield
    add_counter(1)


def _write_loop(module: Module) -> None:
    code = module.function("loop", [POINTER, POINTER, POINTER, INT, INT])
    state, header_address, manifest_address, thread, threads = code.parameters
    header = Pointer(header_address, INT)
    manifest = Pointer(manifest_address, INT)
    starts = _as_pointer(manifest[header[WORD.starts_slot]])
    shares = _as_pointer(manifest[header[WORD.shares_slot]])
    steps = manifest[header[WORD.steps_slot]]
    divides_sequences = threads.test(">", 1) & shares[0].test(">=", 0)
    first_rank = divides_sequences.choose(shares[thread], 0)
    end_rank = divides_sequences.choose(shares[thread + 1], _ALL_SEQUENCES)
    part = divides_sequences.choose(0, thread)
    parts = divides_sequences.choose(1, threads)
    end_counter = (steps + header[WORD.lag]).at_most(header[WORD.end_counter])

    def own_rows(time: Term) -> tuple[Term, Term]:
        return starts[time] + first_rank, starts[time + 1].at_most(starts[time] + end_rank)

    with code.loop(header[WORD.first_counter], end_counter) as counter:
        with code.when(header[WORD.going_slot].test("!=", 0) & counter.test(">", 0)):
            going = Pointer(_as_pointer(manifest[header[WORD.going_slot]]).address, TRUTH)
            code.return_if(_are_all_false(going, *own_rows(counter - 1)))
        with code.loop(0, header[WORD.body]) as n:
            command = header + (n + 1) * COMMAND_WORDS
            done = counter - command[WORD.lag]
            with code.when(done.test(">=", 0) & done.test("<", steps)):
                time = header[WORD.direction].test(">", 0).choose(done, steps - 1 - done)
                begin, end = own_rows(time)
                with _timed(code, command, manifest, thread):
                    with code.when(begin.test("<", end)):
                        _call_routine(command, manifest, Duty(begin, end, part, parts, thread, step=counter))
                    code.call("barrier", "void", state, thread, parts, _SPINS)


def _are_all_false(truths: Pointer, begin: Term, end: Term) -> Term:
    found = Variable(truths.code.term(0, TRUTH))
    with truths.code.loop(begin, end) as n:
        found.set(found.get() | truths[n])
    return found.get().test("==", 0)


def _write_run(module: Module) -> None:
    code = module.function("run", [POINTER, POINTER, INT, POINTER, INT, INT])
    state, commands, count, manifest_address, thread, threads = code.parameters
    manifest = Pointer(manifest_address, INT)
    position = Variable(code.term(0))
    with code.forever():
        code.return_if(position.get().test(">=", count))
        command = Pointer(commands, INT) + position.get() * COMMAND_WORDS
        with _timed(code, command, manifest, thread):
            with code.when(command[WORD.routine].test("==", 0)):
                code.call("loop", "void", state, command, manifest, thread, threads)
                position.set(position.get() + command[WORD.body])
            with code.when(command[WORD.routine].test("!=", 0)):
                rows = manifest[command[WORD.rows_slot]]
                _call_routine(command, manifest, Duty(begin=0, end=rows, part=thread, parts=threads, thread=thread))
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


def _write_run_alone(module: Module, target: Target) -> None:
    code = module.function("run_alone", [POINTER, INT, POINTER], exported=True)
    commands, count, manifest = code.parameters
    unread_state = commands  # A lone thread never waits at a barrier, so any address will do.
    thread = 0
    threads = 1
    with _flushing_denormals(code, target):
        code.call("run", "void", unread_state, commands, count, manifest, thread, threads)


def _write_read_counter(module: Module) -> None:
    code = module.function("read_counter", [POINTER], exported=True)
    (ticks,) = code.parameters
    Pointer(ticks, INT).store(code.call("llvm.readcyclecounter", INT))


def _write_run_rows(module: Module, target: Target) -> None:
    """One command on some rows, for a loop that Python steps."""
    code = module.function("run_rows", [POINTER, POINTER, INT, INT], exported=True)
    command, manifest, begin, end = code.parameters
    with _flushing_denormals(code, target):
        _call_routine(Pointer(command, INT), Pointer(manifest, INT), Duty(begin, end))


def _write_run_together(module: Module, target: Target) -> None:
    """The caller posts a job, wakes the threads that `serve`, and takes part as the first thread."""
    code = module.function("run_together", [POINTER, INT, INT, INT], exported=True)
    state_address, commands, count, manifest = code.parameters
    state = Pointer(state_address, INT)
    thread = 0
    state[JOB_COMMANDS] = commands
    state[JOB_COUNT] = count
    state[JOB_MANIFEST] = manifest
    code.call("barrier", "void", state, thread, state[THREADS], _SPINS)
    with _flushing_denormals(code, target):
        code.call("run", "void", state, _as_pointer(commands), count, _as_pointer(manifest), thread, state[THREADS])


def _write_join_in(module: Module, target: Target) -> None:
    """What each of OpenMP's threads runs. If there are not as many as were asked for, they only set `STOP`."""
    code = module.function("join_in", [POINTER], exported=True)
    (state_address,) = code.parameters
    state = Pointer(state_address, INT)

    def ask_openmp(function: int) -> Term:
        return code.call(_as_pointer(state[function]).address, "i32").convert("sext", INT)

    thread = ask_openmp(OWN_NUMBER)
    granted = ask_openmp(GRANTED)
    with code.when(granted.test("!=", state[THREADS])):
        _atomic_modify("xchg", state + STOP, 1)
    code.return_if(granted.test("!=", state[THREADS]))
    _run_posted_job(state, thread, target)


def _write_serve(module: Module, target: Target) -> None:
    """The life of one of the pool's threads."""
    code = module.function("serve", [POINTER, INT], exported=True)
    state_address, thread = code.parameters
    state = Pointer(state_address, INT)
    with code.forever():
        code.call("barrier", "void", state, thread, state[THREADS], _SPINS_FOR_A_JOB)
        code.return_if(state[STOP].test("!=", 0))
        _run_posted_job(state, thread, target)


def _run_posted_job(state: Pointer, thread: Term, target: Target) -> None:
    commands = _as_pointer(state[JOB_COMMANDS])
    count = state[JOB_COUNT]
    manifest = _as_pointer(state[JOB_MANIFEST])
    with _flushing_denormals(state.code, target):
        state.code.call("run", "void", state, commands, count, manifest, thread, state[THREADS])


def _write_clear(module: Module) -> None:
    """Serves every element type. It writes four bytes to a lane, and then any bools that are left over."""
    routine = Routine(module, "clear")
    code = routine.code
    given = routine.take(Filling, "i32")
    lanes = 16
    lane_bytes = 4
    vector = vector_type("i32", lanes)
    words = given.pattern.splat(lanes * lane_bytes // WORD_BYTES)
    pattern = code.emit(vector, f"bitcast {words} to {vector}")
    low, high = routine.share(given.bytes // lane_bytes, unit=2 * lanes)
    for index, mask in vector_loop(code, low, high, lanes):
        (given.memory + index).store(pattern, mask)
    with (
        code.when(routine.part.test("==", 0)),
        code.loop(given.bytes - given.bytes % lane_bytes, given.bytes) as index,
    ):
        Pointer(given.memory.address, TRUTH)[index] = given.pattern.convert("trunc", TRUTH)
