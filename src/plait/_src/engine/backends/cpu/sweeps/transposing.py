"""Moving between a vector for each element and a run of memory for each lane, a square at a time, by shuffles."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from plait._src.engine.backends.cpu.assembly import Integer, Pointer, Term, interleaved
from plait._src.engine.backends.cpu.combining import combined
from plait._src.engine.backends.cpu.sweeps.place import SweepPlace
from plait._src.engine.backends.cpu.vector_math import cast
from plait._src.engine.compiler.buffers import Access
from plait._src.engine.compiler.sweeps.slicing import numbers
from plait._src.engine.compiler.sweeps.sweep import Lanes
from plait._src.engine.compiler.tasks import Assignment, Nest
from plait._src.engine.ir.sizes import power_of_two_from


@dataclass(frozen=True)
class _Square:
    """`count` neighbours of the whole buffer, from `offset`. `vectors` has the private place of each."""

    offset: Integer
    vectors: list[Pointer]
    block: Integer
    """Where lanes are slices, which vector of the group this is."""

    @property
    def count(self) -> int:
        return len(self.vectors)

    @property
    def padded(self) -> int:
        """The count, rounded up to a power of two."""
        return power_of_two_from(self.count)


class _Sides(NamedTuple):
    """What a transposition or a fold moves between: a private buffer, and one that holds all slices."""

    private: Access
    whole: Access


def _sides(nest: Nest, place: SweepPlace) -> _Sides:
    (source,) = nest.reads
    target = nest.assignments[0].target
    if place.is_private(source):
        return _Sides(private=source, whole=target)
    return _Sides(private=target, whole=source)


@contextmanager
def _runs(nest: Nest, place: SweepPlace) -> Iterator[Iterator[_Square]]:
    """Loops over all but the last two axes, and then gives the squares that cover those, each in its own loop."""
    code = place.code
    width = place.sweep.width
    domain = numbers(nest.domain)
    private, whole = _sides(nest, place)
    start = place.start(private)
    offset = code.term(0)
    block: Integer = 0

    def square(first: Integer, count: int) -> _Square:
        step = numbers(private.strides)[-2]
        corner = start + first * step
        return _Square(offset + first, [corner + n * step for n in range(count)], block)

    def squares() -> Iterator[_Square]:
        whole_squares, rest = divmod(domain[-2], width)
        if whole_squares:
            with code.loop(0, whole_squares * width, width) as first:
                yield square(first, width)
        if rest:
            yield square(whole_squares * width, rest)

    with ExitStack() as loops:
        for axis in range(len(place.slices), len(domain) - 2):
            if domain[axis] > 1:
                index = loops.enter_context(code.loop(0, domain[axis]))
                start = start + index * numbers(private.strides)[axis]
                offset = offset + index * numbers(whole.strides)[axis]
                if axis == len(place.slices):
                    block = index
        yield squares()


def _lane_finder(nest: Nest, place: SweepPlace, whole: Access) -> Callable[[_Square], list[Pointer]]:
    """Where each lane's run of a square starts. A lane that is not in use gets that of the last that is."""
    width = place.sweep.width
    if place.sweep.lanes is not Lanes.SLICES:
        starts = [place.start(whole, lane) for lane in range(width)]
        return lambda square: [start + square.offset for start in starts]
    start = place.start(whole)
    stride = numbers(whole.strides)[-1]
    blocks = numbers(nest.domain)[len(place.slices)]

    def lanes(square: _Square) -> list[Pointer]:
        corner = start + square.offset
        last = place.lanes_in_use((), square.block, blocks) - 1
        if isinstance(last, int):
            return [corner + min(last, lane) * stride for lane in range(width)]
        return [corner + last.at_most(lane) * stride for lane in range(width)]

    return lanes


def write_transposition(nest: Nest, place: SweepPlace) -> None:
    assignment = nest.assignments[0]
    whole = _sides(nest, place).whole
    lanes_of = _lane_finder(nest, place, whole)
    with _runs(nest, place) as squares:
        for square in squares:
            if whole is assignment.target:
                _copy_out(assignment, square, lanes_of(square))
            else:
                _copy_in(square, lanes_of(square))


def _mask(square: _Square, run: Pointer) -> Term | None:
    return run.code.first_lanes(square.count, square.padded) if square.count < square.padded else None


def _copy_in(square: _Square, runs: list[Pointer]) -> None:
    vectors = [run.load(square.padded, _mask(square, run)) for run in runs]
    while len(vectors) > square.padded:
        vectors = [a.shuffle(b, range(2 * a.lanes)) for a, b in _pairs(vectors)]
    for _ in range(square.padded.bit_length() - 1):
        evens = [_every_other(a, b, start=0) for a, b in _pairs(vectors)]
        odds = [_every_other(a, b, start=1) for a, b in _pairs(vectors)]
        vectors = evens + odds
    for address, vector in zip(square.vectors, vectors, strict=False):
        address.store(vector)


def _copy_out(assignment: Assignment, square: _Square, runs: list[Pointer]) -> None:
    width = len(runs)
    padded = square.padded
    vectors = [address.load(width) for address in square.vectors]
    padding = [vectors[-1]] * (padded - square.count)
    pieces = []
    for vector in interleaved(vectors + padding):
        pieces += [vector.shuffle(vector, range(start, start + padded)) for start in range(0, width, padded)]
    pieces = [_to_store(assignment, piece, square, run) for piece, run in zip(pieces, runs, strict=True)]
    # From the last lane down, so that one in use overwrites those that share its place.
    for piece, run in reversed(list(zip(pieces, runs, strict=True))):
        run.store(piece, _mask(square, run))


def write_fold(nest: Nest, place: SweepPlace) -> None:
    assignment = nest.assignments[0]
    width = place.sweep.width
    start = place.start(assignment.target)
    with _runs(nest, place) as squares:
        for square in squares:
            vectors = [address.load(width) for address in square.vectors]
            for _ in range(width.bit_length() - 1):
                if len(vectors) % 2 == 1:
                    vectors.append(vectors[-1])
                halves = [(_every_other(a, b, start=0), _every_other(a, b, start=1)) for a, b in _pairs(vectors)]
                vectors = [combined(assignment, evens, odds) for evens, odds in halves]
            totals = vectors[0].shuffle(vectors[0], range(square.padded))
            run = start + square.offset
            run.store(_to_store(assignment, totals, square, run), _mask(square, run))


def _to_store(assignment: Assignment, piece: Term, square: _Square, run: Pointer) -> Term:
    piece = cast(piece, run.element)
    if not assignment.combine or assignment.fresh:
        return piece
    return combined(assignment, run.load(square.padded, _mask(square, run)), piece)


def _pairs(vectors: list[Term]) -> list[tuple[Term, Term]]:
    return list(zip(vectors[::2], vectors[1::2], strict=True))


def _every_other(a: Term, b: Term, start: int) -> Term:
    return a.shuffle(b, range(start, 2 * a.lanes, 2))
