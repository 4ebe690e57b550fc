"""Calling Python code that brings its own gradient.

`HostCall` runs the code and keeps what it returned; `Results` reads that. The gradient of `Results` is `CallBackward`,
which applies the code's gradient once, to the summed cotangents.
Inside a loop the code runs once for each step, on the sequences that last that long.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from plait._src.base.errors import GraphError, UnsupportedError
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.primitives.base import Primitive, Site
from plait._src.engine.ir.primitives.custom import HasGradient
from plait._src.engine.ir.types import FLOAT32, INDEX, NONE, Array, Space, Storage, Type

if TYPE_CHECKING:
    from plait._src.engine.ir.value import Value


@dataclass(frozen=True)
class Piece:
    """The rows of a value that one run of the code sees, and how they divide into sequences."""

    rows: Any
    shape: tuple[int, ...]
    layout: Layout | None


class HostFunction(Protocol):
    def forward(self, operands: Sequence[Piece]) -> tuple[Any, Sequence[Piece]]:
        """A state for `backward`, and the results."""

    def backward(self, state: Any, cotangents: Sequence[Piece], wanted: Sequence[int]) -> Mapping[int, Piece]:
        """The gradients for the operands at the positions `wanted`. One that is left out is zero."""

    def misfit(self, position: int, is_gradient: bool, found: str, expected: str) -> Exception:
        """The error for a result, or an operand's gradient, of the wrong size."""


@dataclass(frozen=True)
class _Run:
    """One run of the code: over all rows, or over one `step` of the loop on `space`."""

    space: Space
    step: slice | None
    state: Any = None
    pieces: Any = None

    def select(self, at: Site, space: Space) -> tuple[Any, Layout | None]:
        """This run's rows in a value on `space`, as `at` sees that value, and their layout."""
        geometry = at.geometry
        if self.step is None or space == NONE:
            return slice(None), geometry.layout(space) if space.is_sequence else None
        owners = geometry.layout(self.space).owner[self.step]
        if space == self.space:
            first = at.rows.start if at.type.space == space else 0
            return slice(self.step.start - first, self.step.stop - first), Layout.of([1] * len(owners))
        if not space.is_sequence:
            return owners, None
        layout = Layout.of(geometry.layout(space).lengths[owners])
        return geometry.layout(space).row(owners[layout.owner], layout.time), layout


def _runs(opaque: Any) -> Iterator[_Run]:
    """A value that a loop made, seen from outside that loop, is a dict of its steps."""
    for runs in opaque.values() if isinstance(opaque, dict) else [opaque]:
        yield from runs


def _describe(count: int, shape: Sequence[int], layout: Layout | None) -> str:
    if layout is None:
        return f"{count} of shape {tuple(shape)}"
    return f"sequences of lengths {list(layout.key[:8])} and shape {tuple(shape)}"


def _add_piece(
    total: Array, rows: Any, layout: Layout | None, piece: Piece, blame: tuple[HostFunction, int, bool]
) -> None:
    count, shape = len(total[rows]), total.shape[1:]
    if len(piece.rows) != count or piece.layout != layout or piece.shape != shape:
        routine, position, is_gradient = blame
        found = _describe(len(piece.rows), piece.shape, piece.layout)
        raise routine.misfit(position, is_gradient, found, _describe(count, shape, layout))
    total[rows] += piece.rows


def _bounds(geometry: Geometry, results: Sequence[tuple[int, Type]]) -> Iterator[tuple[int, tuple[int, ...], slice]]:
    """Each result's position, its shape, and its columns among results that lie side by side."""
    begin = 0
    for position, type in results:
        shape = geometry.sizes(type.shape)
        yield position, shape, slice(begin, begin := begin + math.prod(shape))


@dataclass(frozen=True)
class HostCall(Primitive):
    routine: HostFunction
    space: Space = field(repr=False)
    operands: tuple[Type, ...] = field(repr=False)

    def result_type(self, *operands: Type) -> Type:
        return Type(FLOAT32, self.space, (), Storage.OPAQUE)

    def evaluate(self, at: Site, *operands: Any) -> list[_Run]:
        is_whole = at.rows.stop - at.rows.start == at.geometry.size(self.space.rows)
        run, pieces = _Run(self.space, None if is_whole else at.rows), []
        for type, value in zip(self.operands, operands, strict=True):
            rows, layout = run.select(at, type.space)
            shape = at.geometry.sizes(type.shape)
            if not type.is_dense and len(shape) > 1:
                value = value.reshape(-1, math.prod(shape)).tocsr()
            # A copy, since the code may keep it or change it.
            pieces.append(Piece(value[rows].copy(), shape, layout))
        return [_Run(run.space, run.step, *self.routine.forward(pieces))]

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        raise UnsupportedError(
            f"{self.routine} has a gradient of its own, which cannot be differentiated again",
            at=result.node.location,
            hint="For higher derivatives, compose the function from operations.",
        )


@dataclass(frozen=True)
class ResultSize(Primitive):
    """The size of one axis of a call's result; or with no `axis`, the lengths of its sequences."""

    position: int
    axis: int | None
    space: Space = field(repr=False)
    is_row_local = False

    def result_type(self, *operands: Type) -> Type:
        return Type(INDEX, self.space, ())

    def is_differentiable(self, position: int) -> bool:
        return False

    def evaluate(self, at: Site, *operands: Any) -> Array:
        piece = next(_runs(operands[0])).pieces[self.position]
        sizes = piece.layout.lengths if self.axis is None else [piece.shape[self.axis]]
        return np.resize(np.array(sizes, INDEX), at.shape)  # `Results` reports a wrong number of sequences.


@dataclass(frozen=True)
class Results(HasGradient):
    """Some of a call's results, flattened and side by side. They share a space and an element type.

    After the call come those of its operands that may take a gradient, whose positions are `sources`.
    """

    routine: HostFunction = field(repr=False)
    results: tuple[tuple[int, Type], ...] = field(repr=False)
    sources: tuple[int, ...] = field(repr=False)

    def result_type(self, *operands: Type) -> Type:
        return self.results[0][1].with_shape((sum(type.size for _, type in self.results),))

    def is_differentiable(self, position: int) -> bool:
        return position > 0

    def evaluate(self, at: Site, *operands: Any) -> Array:
        columns = []
        for position, shape, _ in _bounds(at.geometry, self.results):
            total = np.zeros((at.shape[0], *shape), at.type.dtype)
            for run in _runs(operands[0]):
                if run.step is not None and at.type.space != run.space:
                    raise GraphError(
                        f"inside a recurrence, {self.routine} must give a value for each step", at=at.location
                    )
                _add_piece(total, *run.select(at, at.type.space), run.pieces[position], (self.routine, position, False))
            columns.append(total.reshape(len(total), math.prod(shape)))
        return np.concatenate(columns, 1)

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        raise UnsupportedError(
            f"{self.routine} has only a backward method, so it cannot be differentiated in forward mode",
            at=result.node.location,
        )

    def gradient(
        self, cotangent: Value, result: Value, operands: Sequence[Value], position: int, wanted: Sequence[int]
    ) -> Value:
        gradients = operands[0].apply(CallBackward(self, tuple(self.sources[n - 1] for n in wanted)), cotangent)
        return gradients.apply(Gradient(self.routine, self.sources[position - 1], operands[position].type))


@dataclass(frozen=True)
class CallBackward(Primitive):
    """Runs a call's gradient, given the cotangent of its `Results`."""

    of: Results = field(repr=False)
    wanted: tuple[int, ...]

    def result_type(self, *operands: Type) -> Type:
        return operands[0]

    def evaluate(self, at: Site, *operands: Any) -> list[_Run]:
        runs = []
        for run in _runs(operands[0]):
            given = operands[1][run.select(at, self.of.results[0][1].space)[0]]
            cotangents = [Piece(np.zeros_like(x.rows), x.shape, x.layout) for x in run.pieces]
            for position, shape, columns in _bounds(at.geometry, self.of.results):
                cotangents[position].rows[...] = given[:, columns].reshape(len(given), *shape)
            runs.append(_Run(run.space, run.step, None, self.of.routine.backward(run.state, cotangents, self.wanted)))
        return runs

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        return operands[0].primitive.jvp(result, operands, tangents)


@dataclass(frozen=True)
class Gradient(Primitive):
    """What `CallBackward` found for one operand, summed over a loop's steps."""

    routine: HostFunction = field(repr=False)
    position: int
    type: Type = field(repr=False)

    def result_type(self, *operands: Type) -> Type:
        return self.type

    def evaluate(self, at: Site, *operands: Any) -> Array:
        total = np.zeros(at.shape, at.type.dtype)
        for run in _runs(operands[0]):
            if (piece := run.pieces.get(self.position)) is not None:
                _add_piece(total, *run.select(at, self.type.space), piece, (self.routine, self.position, True))
        return total
