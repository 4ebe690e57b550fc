"""Tensors as the data of a Plait model's inputs, and its outputs as tensors."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from plait._src.base.errors import ArgumentError, DataError, ShapeError
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.types import DType
from plait._src.engine.runtime.batches import Batch, fits
from plait._src.engine.runtime.elements import check_convertible
from plait._src.engine.runtime.packing import pack_one_hot
from plait._src.model.graph.variable import Variable
from plait._src.torch.sequences import even_layout, sorted_layout
from plait._src.torch.tensors import TORCH_TYPES, as_array, as_tensor, calling_line, check_tensor, widened


def feed(variable: Variable, data: object) -> tuple[Any, Batch]:
    """What to pass to the program, and a batch that has its sizes. Integers for a sparse input are class numbers."""
    title = f"the input {variable.name!r}" if variable.name else f"an input of shape {variable.shape}"
    axes, tensor, layout = len(variable.dynamic_axes), data, None
    if isinstance(data, PackedSequence) and axes == 2:
        tensor = data.data
    if not isinstance(tensor, Tensor):
        kinds = "a tensor or a PackedSequence" if axes == 2 else "a tensor"
        raise ArgumentError(f"{title} takes {kinds}, not {type(data).__name__}", at=calling_line())
    check_tensor(tensor := widened(tensor), title)
    are_classes = variable.is_sparse and not tensor.is_floating_point()
    names = ["rows"] if isinstance(data, PackedSequence) else [[], ["batch"], ["steps", "batch"]][axes]
    wanted, shape = variable.shape[:-1] if are_classes else variable.shape, tuple(tensor.shape[len(names) :])
    if tensor.ndim < len(names) or not fits(shape, wanted):
        described = ", ".join([*names, *(str(n) if n >= 0 else "any" for n in wanted)])
        raise ShapeError(
            f"{title} takes {'class numbers' if are_classes else 'data'} of shape ({described}),"
            f" and got {tuple(tensor.shape)}",
            at=calling_line(),
        )
    rows = tensor.reshape(math.prod(tensor.shape[: len(names)]), *shape)
    if isinstance(data, PackedSequence):
        rows, layout = _in_users_order(data._replace(data=tensor))
    elif axes == 2:
        layout = even_layout(*tensor.shape[:2])
    if are_classes:
        batch = pack_one_hot(as_array(rows).reshape(-1), variable.shape, np.dtype(variable.dtype))
        return batch.rows, replace(batch, dynamic_axes=axes, layout=layout)
    dtype = np.dtype(variable.dtype)
    if dtype.kind != "f" and rows.dtype != TORCH_TYPES[dtype]:
        _check_numbers(title, rows, dtype)
    stand_in = np.broadcast_to(np.zeros((), dtype), rows.shape)
    return rows.to(TORCH_TYPES[dtype]), Batch(stand_in, shape, axes, layout)


def _check_numbers(title: str, rows: Tensor, dtype: DType) -> None:
    try:
        check_convertible(as_array(rows), dtype)
    except DataError as error:
        raise DataError(f"{title} cannot take this data: {error.message}", at=calling_line()) from None


def _in_users_order(packed: PackedSequence) -> tuple[Tensor, Layout]:
    """PyTorch may order sequences of equal length otherwise than a layout does."""
    layout = sorted_layout(packed)
    if packed.unsorted_indices is None:
        return packed.data, layout
    ranks = as_array(packed.unsorted_indices)
    ours = Layout.of(layout.lengths[ranks])
    if np.array_equal(ranks[ours.order], np.arange(len(ranks))):
        return packed.data, ours
    return packed.data.index_select(0, as_tensor(layout.row(ranks[ours.owner], ours.time)).to(packed.data.device)), ours


def as_sequences(rows: Tensor, layout: Layout, packed: bool) -> Tensor | PackedSequence:
    """Packed if the caller's were, or if the lengths differ."""
    if not packed and layout.rows == layout.longest * len(layout.key):
        return rows.view(layout.longest, len(layout.key), *rows.shape[1:])
    if 0 in layout.key:
        raise DataError(
            f"the output for sequence {layout.key.index(0)} is empty, which a PackedSequence cannot hold",
            at=calling_line(),
        )
    return PackedSequence(rows, as_tensor(np.diff(layout.starts)), torch.tensor(layout.order, device=rows.device))
