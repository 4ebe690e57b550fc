"""Batches of sequences as PyTorch holds them. The rows of both kinds are already in the order of a `Layout`."""

from __future__ import annotations

import functools

import numpy as np
from torch.nn.utils.rnn import PackedSequence

from plait._src.base.errors import DataError
from plait._src.engine.ir.layout import Layout
from plait._src.torch.tensors import calling_line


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
    counts = np.array(batch_sizes, np.int64)
    if not batch_sizes or counts[-1] < 1 or (counts[1:] > counts[:-1]).any():
        return None
    return Layout.of(np.searchsorted(-counts, -np.arange(counts[0])))
