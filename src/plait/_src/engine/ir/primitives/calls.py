"""Calling Python code that brings its own gradient.

`HostCall` runs the code and keeps what it returned; `Results` reads that. The gradient of `Results` is `CallBackward`,
which applies the code's gradient once, to the summed cotangents.
Inside a loop the code runs once for each step, on the sequences that last that long.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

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
    """The user's code, as these primitives see it."""

    def forward(self, operands: Sequence[Piece]) -> tuple[Any, Sequence[Piece]]:
        """A state for `backward`, and the results."""

    def backward(self, state: Any, cotangents: Sequence[Piece], wanted: Sequence[int]) -> Mapping[int, Piece]:
        """The gradients for the operands at the positions `wanted`. One that is left out is zero."""

    def misfit(self, position: int, is_gradient: bool, found: str, expected: str) -> Exception:
        """The error for a result, or an operand's gradient, of the wrong size."""


class _Selection(NamedTuple):
    """An index for some rows of a value, and how those divide into sequences."""

    rows: slice | Array
    layout: Layout | None


@dataclass(frozen=True)
class _Run:
    """One run of the code: over all rows, or over one `step` of the loop on `space`.

    `pieces` has what the code returned, by position: results from `forward`, or gradients from `backward`.
    """

    space: Space
    step: slice | None
    state: Any = None
    pieces: Any = None

    def select(self, site: Site, space: Space) -> _Selection:
        """This run's rows in a value on `space`, as `site` sees that value."""
        geometry = site.geometry
        if self.step is None or space == NONE:
            return _Selection(slice(None), geometry.layout(space) if space.is_sequence else None)
        owners = geometry.layout(self.space).owner[self.step]
        if space == self.space:
            first = site.rows.start if site.type.space == space else 0
            rows = slice(self.step.start - first, self.step.stop - first)
            return _Selection(rows, Layout.of([1] * len(owners)))
        if not space.is_sequence:
            return _Selection(owners, layout=None)
        whole = geometry.layout(space)
        layout = Layout.of(whole.lengths[owners])
        return _Selection(whole.row(owners[layout.owner], layout.time), layout)


def _runs(opaque: Any) -> Iterator[_Run]:
    """A value that a loop made, seen from outside that loop, is a dict of its steps."""
    if isinstance(opaque, dict):
        for runs in opaque.values():
            yield from runs
    else:
        yield from opaque


def _describe(count: int, shape: Sequence[int], layout: Layout | None) -> str:
    if layout is None:
        return f"{count} of shape {tuple(shape)}"
    return f"sequences of lengths {list(layout.key[:8])} and shape {tuple(shape)}"


def _add_piece(
    total: Array, selection: _Selection, piece: Piece, function: HostFunction, position: int, *, is_gradient: bool
) -> None:
    """Add what `function` gave for a result or an operand to some rows of `total`, unless its size is wrong."""
    count = len(total[selection.rows])
    shape = total.shape[1:]
    if len(piece.rows) != count or piece.layout != selection.layout or piece.shape != shape:
        found = _describe(len(piece.rows), piece.shape, piece.layout)
        expected = _describe(count, shape, selection.layout)
        raise function.misfit(position, is_gradient, found, expected)
    total[selection.rows] += piece.rows


def _bounds(geometry: Geometry, results: Sequence[tuple[int, Type]]) -> Iterator[tuple[int, tuple[int, ...], slice]]:
    """Each result's position, its shape, and its columns among results that lie side by side."""
    begin = 0
    for position, type in results:
        shape = geometry.sizes(type.shape)
        end = begin + math.prod(shape)
        yield position, shape, slice(begin, end)
        begin = end


@dataclass(frozen=True)
class HostCall(Primitive):
    """Runs `function` forward. Its value is the record of that run, which the other primitives here read."""

    function: HostFunction
    space: Space = field(repr=False)
    operands: tuple[Type, ...] = field(repr=False)

    def result_type(self, *operands: Type) -> Type:
        return Type(FLOAT32, self.space, (), Storage.OPAQUE)

    def evaluate(self, site: Site, *operands: Any) -> list[_Run]:
        is_whole = site.rows.stop - site.rows.start == site.geometry.size(self.space.rows)
        run = _Run(self.space, step=None if is_whole else site.rows)
        pieces = []
        for type, value in zip(self.operands, operands, strict=True):
            rows, layout = run.select(site, type.space)
            shape = site.geometry.sizes(type.shape)
            if not type.is_dense and len(shape) > 1:
                value = value.reshape(-1, math.prod(shape)).tocsr()
            # A copy, since the code may keep it or change it.
            pieces.append(Piece(value[rows].copy(), shape, layout))
        state, results = self.function.forward(pieces)
        return [_Run(run.space, run.step, state, results)]

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        raise UnsupportedError(
            f"{self.function} has a gradient of its own, which cannot be differentiated again",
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

    def evaluate(self, site: Site, *operands: Any) -> Array:
        first_run = next(_runs(operands[0]))
        piece = first_run.pieces[self.position]
        sizes = piece.layout.lengths if self.axis is None else [piece.shape[self.axis]]
        return np.resize(np.array(sizes, INDEX), site.shape)  # `Results` reports a wrong number of sequences.


@dataclass(frozen=True)
class Results(HasGradient):
    """Some of a call's results, flattened and side by side. They share a space and an element type.

    `results` has the position and the type of each. This primitive's operands are the call, and then those of the
    call's operands that may take a gradient, whose positions are `sources`.
    """

    function: HostFunction = field(repr=False)
    results: tuple[tuple[int, Type], ...] = field(repr=False)
    sources: tuple[int, ...] = field(repr=False)

    @property
    def first_type(self) -> Type:
        _, type = self.results[0]
        return type

    def result_type(self, *operands: Type) -> Type:
        width = sum(type.size for _, type in self.results)
        return self.first_type.with_shape((width,))

    def is_differentiable(self, position: int) -> bool:
        return position > 0

    def evaluate(self, site: Site, *operands: Any) -> Array:
        columns = []
        for position, shape, _ in _bounds(site.geometry, self.results):
            total = np.zeros((site.shape[0], *shape), site.type.dtype)
            for run in _runs(operands[0]):
                if run.step is not None and site.type.space != run.space:
                    raise GraphError(
                        f"inside a recurrence, {self.function} must give a value for each step", at=site.location
                    )
                selection = run.select(site, site.type.space)
                _add_piece(total, selection, run.pieces[position], self.function, position, is_gradient=False)
            columns.append(total.reshape(len(total), math.prod(shape)))
        return np.concatenate(columns, axis=1)

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        raise UnsupportedError(
            f"{self.function} has only a backward method, so it cannot be differentiated in forward mode",
            at=result.node.location,
        )

    def gradient(
        self, cotangent: Value, result: Value, operands: Sequence[Value], position: int, wanted: Sequence[int]
    ) -> Value:
        call = operands[0]
        position_in_call = dict(enumerate(self.sources, start=1))
        backward = CallBackward(self, wanted=tuple(position_in_call[n] for n in wanted))
        gradients = call.apply(backward, cotangent)
        return gradients.apply(Gradient(self.function, position_in_call[position], operands[position].type))


@dataclass(frozen=True)
class CallBackward(Primitive):
    """Runs a call's gradient, given the cotangent of its `Results`."""

    of: Results = field(repr=False)
    wanted: tuple[int, ...]

    def result_type(self, *operands: Type) -> Type:
        return operands[0]

    def evaluate(self, site: Site, *operands: Any) -> list[_Run]:
        call, cotangent = operands
        space = self.of.first_type.space
        runs = []
        for run in _runs(call):
            given = cotangent[run.select(site, space).rows]
            cotangents = [Piece(np.zeros_like(piece.rows), piece.shape, piece.layout) for piece in run.pieces]
            for position, shape, columns in _bounds(site.geometry, self.of.results):
                cotangents[position].rows[...] = given[:, columns].reshape(len(given), *shape)
            gradients = self.of.function.backward(run.state, cotangents, self.wanted)
            runs.append(_Run(run.space, run.step, pieces=gradients))
        return runs

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        """Refuses, in the call's words."""
        return operands[0].primitive.jvp(result, operands, tangents)


@dataclass(frozen=True)
class Gradient(Primitive):
    """What `CallBackward` found for one operand, summed over a loop's steps."""

    function: HostFunction = field(repr=False)
    position: int
    type: Type = field(repr=False)

    def result_type(self, *operands: Type) -> Type:
        return self.type

    def evaluate(self, site: Site, *operands: Any) -> Array:
        total = np.zeros(site.shape, site.type.dtype)
        for run in _runs(operands[0]):
            piece = run.pieces.get(self.position)
            if piece is not None:
                selection = run.select(site, self.type.space)
                _add_piece(total, selection, piece, self.function, self.position, is_gradient=True)
        return total
