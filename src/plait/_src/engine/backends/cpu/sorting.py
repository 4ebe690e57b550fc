"""Finding the leaders of a line, which is a stable sort if all of its elements are wanted.

Each element becomes an integer key, of which the smallest leads. Candidates collect in a list. Whenever that holds
about twice as many as are wanted, it is sorted and cut, and from then on only keys that beat its last are admitted.
So few leaders of a long line take little more than one round of vector comparisons.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from plait._src.engine.backends.cpu.assembly import (
    INT,
    POINTER,
    Module,
    Pointer,
    Term,
    Variable,
    either,
    element_type,
    vector_type,
)
from plait._src.engine.backends.cpu.routine import Routine
from plait._src.engine.backends.cpu.stacks import each_matrix, own_scratch
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.backends.signatures import Stacks
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import DType

_RUN = 16
"""The elements that are read at a time, and that are sorted in a vector before merging begins."""


def sorting_room(count: Extent) -> Extent:
    """In words of 64 bits: two lists, each with a word for a key and half a word for an index."""
    return 3 * (2 * count + 2 * _RUN)


def sorting_library(target: Target, dtype: DType) -> Module:
    module = Module()
    _write_sort(module, dtype)
    _write_leaders(Routine(module, "largest"), dtype, ascending=False)
    _write_leaders(Routine(module, "smallest"), dtype, ascending=True)
    return module


class _List(NamedTuple):
    """Candidates: the key of each, and its index in the line."""

    keys: Pointer
    indices: Pointer

    def put(self, place: Term, key: Term, index: Term) -> None:
        self.keys[place] = key
        self.indices[place] = index


def _either_list(condition: Term, chosen: _List, otherwise: _List) -> _List:
    return _List(either(condition, chosen.keys, otherwise.keys), either(condition, chosen.indices, otherwise.indices))


def _key_type(dtype: DType) -> str:
    return f"i{8 * dtype.itemsize}"


def _largest_key(dtype: DType) -> int:
    bits = 8 * dtype.itemsize
    return 2 ** (bits - 1) - 1


def _keys(values: Term, dtype: DType, ascending: bool) -> Term:
    """The two zeros get one key, and so do all NaNs."""
    keys = values
    if dtype.kind == "f":
        bits = values.convert("bitcast", _key_type(dtype))
        magnitude = bits & _largest_key(dtype)
        infinity = int.from_bytes(np.array(np.inf, dtype.newbyteorder("<")).tobytes(), "little")
        signed = bits.test("<", 0).choose(-magnitude, magnitude)
        keys = magnitude.test(">", infinity).choose(infinity + 1, signed)
    return keys if ascending else keys.binary("xor", -1)


def _write_leaders(routine: Routine, dtype: DType, ascending: bool) -> None:
    code = routine.code
    key_type = _key_type(dtype)
    given = routine.take(Stacks, element_type(dtype))
    size = given.depth
    count = given.width.at_most(given.depth)
    code.return_if(count.test("<=", 0))
    scratch = own_scratch(routine, given, INT)
    length = 2 * count + 2 * _RUN
    indices = Pointer((scratch + 2 * length).address, "i32")
    candidates = _List(Pointer(scratch.address, key_type), indices)
    spare = _List(Pointer((scratch + length).address, key_type), indices + length)
    with each_matrix(routine, given, result_element="i32") as (result, line, _):
        held = Variable(code.term(0))
        limit = Variable(code.term(_largest_key(dtype), key_type))
        with code.loop(0, size, _RUN) as j:
            keys = _keys((line.start + j).load(_RUN, code.first_lanes(size - j, _RUN)), dtype, ascending)
            is_admitted = keys.test("<=", limit.get().splat(_RUN))
            with code.when(is_admitted.in_any_lane()):
                arrived = candidates.keys + held.get()
                arrived.store(keys)
                with code.loop(0, (size - j).at_most(_RUN)) as lane:
                    key = arrived[lane]
                    candidates.put(held.get(), key, (j + lane).convert("trunc", "i32"))
                    held.set(held.get() + key.test("<=", limit.get()).convert("zext", INT))
                with code.when(held.get().test(">", 2 * count)):
                    code.call("sort", "void", held.get(), *candidates, *spare)
                    held.set(count)
                    # Below the smallest key this wraps around and admits all, which only costs time.
                    limit.set(candidates.keys[count - 1] - 1)
        code.call("sort", "void", held.get(), *candidates, *spare)
        with code.loop(0, count) as place:
            result.start[place] = indices[place]


def _write_sort(module: Module, dtype: DType) -> None:
    """sort(count, list, spare list): a stable merge sort. Both lists have room for a whole last run."""
    code = module.function("sort", [INT, *[POINTER] * 4])
    key_type = _key_type(dtype)
    count, keys, indices, spare_keys, spare_indices = code.parameters
    own = _List(Pointer(keys, key_type), Pointer(indices, "i32"))
    spare = _List(Pointer(spare_keys, key_type), Pointer(spare_indices, "i32"))
    zero_is_poison = code.term(0, "i1")
    leading_zeros = code.call("llvm.ctlz.i64", INT, (count - 1) // _RUN, zero_is_poison)
    rounds = 64 - leading_zeros

    def written_with(rounds_left: Term) -> _List:
        """The lists take turns, such that the last round writes the caller's own."""
        return _either_list((rounds_left & 1).test("==", 0), own, spare)

    with code.loop(0, count, _RUN) as first:
        _sort_run(own, written_with(rounds), first, (count - first).at_most(_RUN))
    with code.loop(0, rounds) as done:
        run = code.term(_RUN).binary("shl", done)
        source = written_with(rounds - done)
        into = written_with(rounds - done - 1)
        with code.loop(0, count, 2 * run) as first:
            middle = (first + run).at_most(count)
            end = (first + 2 * run).at_most(count)
            _merge(source, into, first, middle, end)


def _sort_run(source: _List, into: _List, first: Term, count: Term) -> None:
    """Each element's place is the number of those that are ahead of it. The two lists may be the same."""
    code = first.code
    keys, indices = (source.keys + first).load(_RUN), (source.indices + first).load(_RUN)
    lanes = code.vector("i32", range(_RUN))
    places = Variable(code.term(0, vector_type("i32", _RUN)))
    with code.loop(0, count) as other:
        key = source.keys[first + other].splat(_RUN)
        is_later = lanes.test(">", other.convert("trunc", "i32").splat(_RUN))
        is_behind = keys.test(">", key) | (keys.test("==", key) & is_later)
        places.set(places.get() + is_behind.convert("zext", "i32"))
    for lane in range(_RUN):
        with code.when(count.test(">", lane)):
            place = first + places.get().lane(lane).convert("sext", INT)
            into.put(place, keys.lane(lane), indices.lane(lane))


def _merge(source: _List, into: _List, first: Term, middle: Term, end: Term) -> None:
    """Which side is next cannot be predicted. LLVM is told so, or it would turn the choice into a branch."""
    code = first.code
    left, right = Variable(first), Variable(middle)
    with code.loop(first, end) as place:
        i, j = left.get(), right.get()
        is_ahead = source.keys[j].test("<", source.keys[i])
        takes_right = i.test("==", middle) | (j.test("<", end) & is_ahead)
        taken = code.emit(INT, f"select {takes_right}, {j}, {i}, !unpredictable !{{}}")
        into.put(place, source.keys[taken], source.indices[taken])
        moved = takes_right.convert("zext", INT)
        left.set(i + 1 - moved)
        right.set(j + moved)
