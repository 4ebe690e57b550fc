"""Batches of sequences as PyTorch holds them. The rows of both kinds are already in the order of a `Layout`."""

from __future__ import annotations

import functools
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from plait._src.base.errors import ArgumentError, DataError, ShapeError
from plait._src.engine.ir.layout import Layout
from plait._src.torch.forms import Structure, flattened, nested
from plait._src.torch.tensors import calling_line, check_tensor


@functools.lru_cache(maxsize=16)
def even_layout(steps: int, batch: int) -> Layout:
    """Of a tensor whose first two axes are the steps and the sequences."""
    return Layout((steps,) * batch)


def sorted_layout(packed: PackedSequence) -> Layout:
    """Of a packed sequence, with the sequences in its own order: longest first."""
    layout = _layout_for_counts(tuple(packed.batch_sizes.tolist()))
    if layout is None or layout.rows != len(packed.data):
        raise DataError(
            "this PackedSequence's batch_sizes do not describe its data",
            at=calling_line(),
            hint="Make it with pack_sequence or pack_padded_sequence.",
        )
    return layout


@functools.lru_cache(maxsize=16)
def _layout_for_counts(batch_sizes: tuple[int, ...]) -> Layout | None:
    ascending = sorted(batch_sizes)
    if not batch_sizes or ascending[0] < 1 or tuple(reversed(ascending)) != batch_sizes:
        return None
    return Layout(tuple([len(ascending) - bisect_right(ascending, rank) for rank in range(batch_sizes[0])]))


class Sequences:
    """The input of a loop: tensors whose first axis is time, or packed sequences, in nested containers."""

    def __init__(self, parts: Sequence[Any], structure: Structure) -> None:
        self.structure = structure
        self.tensors = list(map(_data_of, parts))
        self.packed: PackedSequence | None = parts[0] if isinstance(parts[0], PackedSequence) else None
        if len(parts) > 1 and len(set(map(_outline, parts))) > 1:
            raise ShapeError(
                "the parts of the input must have the same lengths, and be packed alike or not at all",
                at=calling_line(),
                hint="To pack a list of sequences, use torch.nn.utils.rnn.pack_sequence.",
            )
        self.batch: int | None
        """None if the frames have no first axis in common."""
        if self.packed:
            self._layout = layout = sorted_layout(self.packed)
            self.steps, self.batch = layout.longest, len(layout.key)
            self.frame_shapes = [(self.batch, *x.shape[1:]) for x in self.tensors]
        else:
            self.frame_shapes = [x.shape[1:] for x in self.tensors]
            sizes = {shape[0] if shape else None for shape in self.frame_shapes}
            self.steps, self.batch = self.tensors[0].shape[0], sizes.pop() if len(sizes) == 1 else None

    @classmethod
    def of(cls, input: Any) -> Sequences:
        parts, structure = flattened(input, is_packed)
        return cls(parts or [input], structure)

    def frame(self, tensors: Sequence[Tensor]) -> Any:
        """These in the place of one step's input."""
        return nested(tensors, self.structure)

    def layout(self) -> Layout:
        return self._layout if self.packed else even_layout(self.steps, self.batch or 0)

    def like(self, rows: Tensor) -> Tensor | PackedSequence:
        """An output of the same kind."""
        return self.packed._replace(data=rows) if self.packed else rows

    def split(self, reverse: bool) -> Split:
        """The frames that a loop begins with, and the sequences without them."""
        if self.packed is None:
            first, later = (-1, slice(-1)) if reverse else (0, slice(1, None))
            rest = [x[later] for x in self.tensors]

            def join(head: Tensor, tail: Tensor) -> Tensor:
                return torch.cat([tail, head[None]] if reverse else [head[None], tail])

            return Split(self.frame([x[first] for x in self.tensors]), self._unless_empty(rest), join)
        layout, device = self.layout(), self.tensors[0].device
        sequences = np.arange(len(layout.key))
        starts = layout.row(sequences, layout.lengths - 1 if reverse else 0 * sequences)
        goes_on = np.flatnonzero(layout.time + 1 < layout.lengths[layout.owner] if reverse else layout.time > 0)
        heads, tails, order = (
            torch.from_numpy(rows).to(device) for rows in (starts, goes_on, np.argsort(np.append(starts, goes_on)))
        )
        packed = [PackedSequence(x[tails], self.packed.batch_sizes[1:]) for x in self.tensors]
        first_frame = self.frame([x[heads] for x in self.tensors])
        return Split(first_frame, self._unless_empty(packed), lambda head, tail: torch.cat([head, tail])[order])

    def _unless_empty(self, rest: Sequence[Any]) -> Sequences | None:
        return Sequences(rest, self.structure) if self.steps > 1 else None


class Split(NamedTuple):
    """`join` puts an output for the first frames together with one for the rest."""

    first: Any
    rest: Sequences | None
    join: Callable[[Tensor, Tensor], Tensor]


def is_packed(x: object) -> bool:
    return isinstance(x, PackedSequence)


def _data_of(x: object) -> Tensor:
    if not isinstance(data := x.data if isinstance(x, PackedSequence) else x, Tensor):
        raise ArgumentError(
            f"the input must be a tensor or a PackedSequence, not {type(x).__name__}", at=calling_line()
        )
    check_tensor(data, "the input")
    if not data.ndim or not data.shape[0]:
        raise ShapeError(
            f"the input must have at least one step, and has the shape {tuple(data.shape)}", at=calling_line()
        )
    return data


def _outline(x: Tensor | PackedSequence) -> object:
    if isinstance(x, Tensor):
        return x.shape[0]
    return sorted_layout(x), x.sorted_indices is not None and tuple(x.sorted_indices.tolist())
