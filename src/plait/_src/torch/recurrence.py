"""`Recurrence` and `scan`: a PyTorch cell, run over whole sequences by one native loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_leaves

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, ShapeError, UnsupportedError
from plait._src.torch.forms import flattened, map_tensors
from plait._src.torch.looping import run_loop
from plait._src.torch.outer import is_traced, run_traced
from plait._src.torch.sequences import is_packed
from plait._src.torch.tensors import calling_line, is_jit_tracing

_run_unwatched = torch.compiler.disable(run_loop)  # type: ignore[no-untyped-call]
"""Where Dynamo has given up on a function, it still tries to compile each one that this calls."""


class Recurrence(nn.Module):
    """Runs `cell` over sequences as one compiled loop.

    `cell(x, state)` returns `(output, state)`, or just the new state: a tensor, or a tuple whose first item is the
    output. The batch is the first axis of each tensor. The cell's parameters stay its own, and are named `cell.*` in
    this module. With `reverse`, each sequence is read from its end. With `batch_first`, the input and the output are
    (batch, steps, ...).
    """

    def __init__(self, cell: Callable[..., Any], reverse: bool = False, batch_first: bool = False) -> None:
        super().__init__()
        if not callable(cell) or isinstance(cell, type | nn.RNNBase):
            raise ArgumentError(
                f"Recurrence needs a cell that computes one step, such as nn.LSTMCell(3, 5), and got {cell!r}",
                at=calling_line(),
            )
        if isinstance(cell, torch.jit.ScriptModule):
            raise UnsupportedError(
                "Recurrence cannot capture a TorchScript module", at=calling_line(), hint="Pass the plain nn.Module."
            )
        self.cell, self.reverse, self.batch_first = cell, bool(reverse), bool(batch_first)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}=True" for name in ("reverse", "batch_first") if getattr(self, name))

    def forward(self, input: Any, state: Any = None) -> tuple[Any, Any]:
        """The output at every step, and each sequence's final state.

        `input` is a tensor of shape (steps, batch, ...), a `PackedSequence`, or a tuple of either kind. The output is
        of the same kind. Without an initial `state`, the cell is given None at the first step.
        """
        if torch.compiler.is_dynamo_compiling() and any(map(is_packed, tree_leaves(input, is_packed))):
            return _uncompiled(self._forward, input, state)
        return self._forward(input, state)

    def _forward(self, input: Any, state: Any) -> tuple[Any, Any]:
        batch = self._batch_size(input)
        if batch is not None:
            state = _with_rows(state, batch)
        output, state = _run(self.cell, self._swapped(input), state, self.reverse, False)
        return self._swapped(output), state

    def _batch_size(self, input: Any) -> int | None:
        sizes = []
        for x in flattened(input, is_packed)[0]:
            if isinstance(x, PackedSequence):
                sizes.append(int(x.batch_sizes[0]))
            elif isinstance(x, Tensor):
                if x.ndim < 2:
                    axes = "batch, steps" if self.batch_first else "steps, batch"
                    message = f"the input must have the shape ({axes}, ...), not {tuple(x.shape)}"
                    raise ShapeError(message, at=calling_line())
                sizes.append(x.shape[0 if self.batch_first else 1])
        if len(sizes) > 1 and not is_jit_tracing() and any(size != sizes[0] for size in sizes):
            raise ShapeError("the parts of the input must have the same number of sequences", at=calling_line())
        return sizes[0] if sizes else None

    def _swapped(self, sequences: Any) -> Any:
        if not self.batch_first:
            return sequences
        return map_tensors(lambda x: x.transpose(0, 1), sequences, is_packed)


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, length: int | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """The final carry and the stacked outputs of `carry, y = f(carry, x)`, over the first axis of `xs`, as in JAX.

    `init`, `xs` and `y` are tensors of any shapes, in tuples, lists and dicts. If `xs` is None, `f` is given None
    `length` times. With `reverse`, it goes from the last step to the first, and the outputs keep the order of `xs`.
    """
    leaves = [x for x in flattened(xs)[0] if isinstance(x, Tensor) and x.ndim]
    if xs is None and length is None:
        raise ArgumentError("scan needs xs, or a length", at=calling_line())
    if isinstance(length, int | float) and not is_traced():
        length = whole_number(length, "length", least=0)
    if length is not None and not is_jit_tracing() and any(x.size(0) != length for x in leaves):
        raise ShapeError(f"scan is given the length {length}, and {len(leaves[0])} steps", at=calling_line())
    is_counted = xs is None

    def cell(x: Any, carry: Any) -> Any:
        carry, y = f(carry, None if is_counted else x)
        return y, carry

    if length is not None and is_counted:
        devices = [x.device for x in tree_leaves(init) if isinstance(x, Tensor)]
        xs = torch.zeros(length, device=devices[0] if devices else None)
    cell.__wrapped__ = f  # type: ignore[attr-defined]
    ys, carry = _run(cell, xs, init, reverse, True)
    return carry, ys


def _run(cell: Callable[..., Any], input: Any, state: Any, reverse: bool, only_pairs: bool) -> tuple[Any, Any]:
    if is_traced():
        return run_traced(cell, input, state, reverse, only_pairs)
    return _run_unwatched(cell, input, state, reverse, only_pairs)


@torch.compiler.disable(reason="the sizes of a PackedSequence are data. Pass the padded tensor.")  # type: ignore[untyped-decorator,no-untyped-call]
def _uncompiled(forward: Callable[..., tuple[Any, Any]], input: Any, state: Any) -> tuple[Any, Any]:
    return forward(input, state)


def _with_rows(state: Any, batch: int) -> Any:
    """A tensor with one row serves every sequence."""
    if is_jit_tracing():
        return map_tensors(lambda x: x.expand(batch, *x.shape[1:]), state)
    for x in flattened(state)[0]:
        if isinstance(x, Tensor) and (not x.ndim or x.shape[0] != batch):
            return map_tensors(lambda x: _repeated(x, batch), state)
    return state


def _repeated(x: Tensor, batch: int) -> Tensor:
    if not x.ndim or (x.shape[0] != 1 and x.shape[0] != batch):
        raise ShapeError(
            f"the input has {batch} sequences, but a tensor of the state has the shape {tuple(x.shape)}",
            at=calling_line(),
            hint="Each tensor of the state is (batch, ...). The input is (steps, batch, ...), unless batch_first.",
        )
    return x if x.shape[0] == batch else x.expand(batch, *x.shape[1:])
