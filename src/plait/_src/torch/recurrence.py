"""`Recurrence`: a PyTorch cell, run over whole sequences by one native loop."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_flatten, tree_unflatten

from plait._src.base.errors import ArgumentError, ShapeError, UnsupportedError, entry_point
from plait._src.engine.ir.layout import Layout
from plait._src.torch.capture import Form, Row
from plait._src.torch.sequences import even_layout, sorted_layout
from plait._src.torch.tensors import calling_line, check_tensor
from plait._src.torch.unrolling import CompiledCell

_VERSIONS_KEPT = 8
"""For each form of input and state. Training and evaluation are two versions of a cell that has dropout."""

_capturing = threading.RLock()
"""While a cell is captured, its tensors are stand-ins, which no other thread may see."""


class Recurrence(nn.Module):
    """Runs `cell` over sequences, from their ends if `reverse`, as one compiled loop.

    `cell(x, state)` returns the new state: a tensor, or a tuple whose first item is the output. The batch is the first
    axis of each tensor. The cell's parameters stay its own, and are named `cell.*` in this module.
    """

    @entry_point
    def __init__(self, cell: Callable[..., Any], reverse: bool = False) -> None:
        super().__init__()
        if not callable(cell) or isinstance(cell, type | nn.RNNBase):
            raise ArgumentError(
                f"Recurrence needs a cell that computes one step, such as nn.LSTMCell(3, 5), and got {cell!r}"
            )
        if isinstance(cell, torch.jit.ScriptModule):
            raise UnsupportedError("Recurrence cannot capture a TorchScript module", hint="Pass the plain nn.Module.")
        self.cell, self.reverse = cell, bool(reverse)
        self._compiled: dict[tuple[object, ...], list[CompiledCell]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_compiled": {}}  # type: ignore[no-untyped-call]

    def extra_repr(self) -> str:
        return "reverse=True" if self.reverse else ""

    def forward(self, input: Any, state: Any = None) -> tuple[Any, Any]:
        """The output at every step, and each sequence's final state.

        `input` is a tensor of shape (steps, batch, ...), a `PackedSequence`, or a tuple of either kind. The output is
        of the same kind. Without an initial `state`, the cell is given None at the first step.
        """
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self._run)(input, state)  # type: ignore[no-untyped-call]
        return self._run(input, state)

    @entry_point
    def _run(self, input: Any, state: Any) -> tuple[Any, Any]:
        sequences, structure = tree_flatten(input, lambda x: isinstance(x, PackedSequence))
        frames, layout = _frames_of(sequences)
        packed = sequences[0] if isinstance(sequences[0], PackedSequence) else None
        leading, batch = frames[0].shape[: 1 if packed else 2], len(layout.key)
        input_form = Form(structure, tuple(Row(tuple(x.shape[len(leading) :]), x.dtype) for x in frames))
        initial, state_form = ([], None) if state is None else _initial_state(state, batch)
        if packed and packed.sorted_indices is not None:
            initial = [x.index_select(0, packed.sorted_indices) for x in initial]
        with _capturing:
            cell = self._compiled_for(input_form, state_form, batch)
            inputs = cell.gather(frames, initial)
        outputs, finals = cell(inputs, initial, layout, leading)
        if packed and packed.unsorted_indices is not None:
            finals = [x.index_select(0, packed.unsorted_indices) for x in finals]
        results = [packed._replace(data=x) for x in outputs] if packed else outputs
        return tree_unflatten(results, cell.output_structure), tree_unflatten(finals, cell.form.structure)

    def _compiled_for(self, inputs: Form, state: Form | None, batch: int) -> CompiledCell:
        versions = self._compiled.setdefault((inputs, state, self.reverse, torch.get_default_dtype()), [])
        cell = self.cell
        for version in versions:
            if version.cell is cell and version.guard.change() is None:
                return version
        if len(versions) == _VERSIONS_KEPT:
            warnings.warn_explicit(
                f"the cell keeps being compiled anew, this time because {versions[0].guard.change() or 'cell'} has"
                " changed. Keep a number that changes in a tensor, such as a buffer.",
                RuntimeWarning,
                (line := calling_line()).file,
                line.line,
            )
        compiled = CompiledCell(cell, inputs, state, self.reverse, batch, calling_line())
        versions[:] = [compiled, *versions[: _VERSIONS_KEPT - 1]]
        return compiled


def _frames_of(sequences: list[Any]) -> tuple[list[Tensor], Layout]:
    frames: list[Tensor] = []
    outlines: list[tuple[Layout, object]] = []
    for x in sequences or [()]:
        if not isinstance(data := x.data if isinstance(x, PackedSequence) else x, Tensor):
            raise ArgumentError(
                f"the input must be a tensor or a PackedSequence, not {type(x).__name__}", at=calling_line()
            )
        check_tensor(data, "the input")
        if isinstance(x, PackedSequence):
            outlines.append((sorted_layout(x), x.sorted_indices is not None and x.sorted_indices.tolist()))
        elif x.ndim < 2 or not len(x):
            raise ShapeError(
                f"the input must have the shape (steps, batch, ...) with at least one step, not {tuple(x.shape)}",
                at=calling_line(),
            )
        else:
            outlines.append((even_layout(*x.shape[:2]), None))
        frames.append(data)
    if any(outline != outlines[0] for outline in outlines[1:]):
        raise ShapeError(
            "the parts of the input must have the same lengths, and be packed alike or not at all",
            at=calling_line(),
            hint="To pack a list of sequences, use torch.nn.utils.rnn.pack_sequence.",
        )
    return frames, outlines[0][0]


def _initial_state(state: Any, batch: int) -> tuple[list[Tensor], Form]:
    """A tensor with one row serves every sequence."""
    parts, structure = tree_flatten(state)
    for x in parts:
        if not isinstance(x, Tensor):
            raise ArgumentError(f"the state must be made of tensors, and holds {type(x).__name__}", at=calling_line())
        check_tensor(x, "the state")
        if not x.ndim or x.shape[0] not in (1, batch):
            raise ShapeError(
                f"the input has {batch} sequences, but a tensor of the state has the shape {tuple(x.shape)}",
                at=calling_line(),
                hint="The input is (steps, batch, ...), and each tensor of the state is (batch, ...).",
            )
    form = Form(structure, tuple(Row(tuple(x.shape[1:]), x.dtype) for x in parts))
    return [x if x.shape[0] == batch else x.expand(batch, *x.shape[1:]) for x in parts], form
