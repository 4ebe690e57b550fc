"""`Recurrence` and `scan`: a PyTorch cell, run over whole sequences by one native loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_leaves

from plait._src.base.arguments import whole_number
from plait._src.base.cell_order import warn_if_swapped
from plait._src.base.errors import ArgumentError, ShapeError, UnsupportedError
from plait._src.model.graph.function import Function
from plait._src.torch.forms import Cell, Nest, flattened, map_tensors
from plait._src.torch.looping import run_loop
from plait._src.torch.outer import is_traced, run_traced
from plait._src.torch.sequences import is_packed
from plait._src.torch.tensors import calling_line, is_jit_tracing

_run_unwatched = torch.compiler.disable(run_loop)  # type: ignore[no-untyped-call]
"""Where Dynamo has given up on a function, it still tries to compile each one that this calls."""


class Recurrence(nn.Module):
    """Runs a PyTorch cell over whole sequences as one compiled loop, with the result of a Python loop.

    Call it as `output, state = layer(input, state)`. The cell's parameters stay its own, and are named `cell.*` in this
    module, so optimisers, `state_dict` and derivatives of any order work as usual.

    The first call takes a few seconds to capture and compile the cell, and so do the first under `no_grad` and the
    first with a batch of one. Other lengths and batch sizes then run at full speed. The cell's Python code does not run
    at every step, so it cannot branch on a tensor's data or call `item()`. What cannot be compiled is refused, at the
    cell's own line.

    Args:
        cell: A module or a function, called as `cell(x, state)`, such as `nn.LSTMCell`. That is PyTorch's order; a
            step of `plait.layers.Recurrence` takes `(state, x)`. It returns `(output, state)`, or just the new state:
            a tensor, or a tuple whose first item is the output. The batch is the first axis of each tensor.
        reverse: Whether each sequence is read from its own end. The output stays in the input's order.
        batch_first: Whether the input and the output are (batch, steps, ...), and not (steps, batch, ...).

    Example:
        >>> import torch
        >>> from plait.torch import Recurrence
        >>> decay = torch.tensor(0.5, requires_grad=True)
        >>> layer = Recurrence(lambda x, h: decay * h + x)
        >>> output, h = layer(torch.ones(3, 1, 1), torch.zeros(1, 1))  # 3 steps of 1 sequence
        >>> h.sum().backward()  # Of decay**2 + decay + 1
        >>> output.flatten().tolist(), decay.grad
        ([1.0, 1.5, 1.75], tensor(2.))
    """

    def __init__(self, cell: Cell, reverse: bool = False, batch_first: bool = False) -> None:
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
        if isinstance(cell, Function):
            raise ArgumentError(
                "this Recurrence takes a PyTorch cell, and got one of Plait's layers",
                at=calling_line(),
                hint="Use plait.layers.Recurrence, and make the model a PyTorch module with plait.torch.Module.",
            )
        if not is_traced():
            warn_if_swapped("Recurrence", _argument_names(cell), state_is_first=False)
        self.cell = cell
        self.reverse = bool(reverse)
        self.batch_first = bool(batch_first)

    def extra_repr(self) -> str:
        """The options that are on, which PyTorch shows when it prints the module."""
        return ", ".join(f"{name}=True" for name in ("reverse", "batch_first") if getattr(self, name))

    def forward(self, input: Tensor | PackedSequence | Nest, state: Nest | None = None) -> tuple[Nest, Nest]:
        """Run the cell over a batch of sequences.

        Args:
            input: A tensor of shape (steps, batch, ...), a `PackedSequence`, or a tuple or dict of either kind. Packed
                sequences cost nothing for padding.
            state: The first state: tensors of shape (batch, ...) and constants, in tuples, lists and dicts. A tensor
                with one row serves every sequence. With None, the cell is given None at the first step.

        Returns:
            The output at every step, of the same kind as the input, and each sequence's own final state.

        Example:
            >>> import torch
            >>> from torch.nn.utils.rnn import pack_sequence
            >>> from plait.torch import Recurrence
            >>> packed = pack_sequence([torch.ones(3, 1), torch.ones(2, 1)])
            >>> output, total = Recurrence(lambda x, h: h + x)(packed, torch.zeros(1, 1))
            >>> total.tolist()
            [[3.0], [2.0]]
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
    f: Callable[[Nest, Nest], tuple[Nest, Nest]],
    init: Nest,
    xs: Nest | None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Nest, Nest]:
    """Run `carry, y = f(carry, x)` over the first axis of `xs` as one compiled loop, as in JAX.

    The carry comes first, unlike the state of a cell of `Recurrence`, and the tensors need no batch axis. `f` is
    captured as such a cell is, so it cannot branch on a tensor's data.

    Args:
        f: One step. The carry and `y` are tensors of any shapes, in tuples, lists and dicts.
        init: The first carry. Pass a tensor even for a single number.
        xs: Tensors, nested likewise, whose first axis is the steps. With None, `f` is given None `length` times.
        length: The number of steps, at least 1. If `xs` is given too, they must agree.
        reverse: Whether to go from the last step to the first. The outputs keep the order of `xs`.

    Returns:
        The final carry, and every `y`, stacked along a new first axis.

    Example:
        >>> import torch
        >>> from plait.torch import scan
        >>> scan(lambda total, x: (total + x, total), torch.tensor(0.0), torch.tensor([1.0, 2.0, 3.0]))
        (tensor(6.), tensor([0., 1., 3.]))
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


def _argument_names(cell: Cell) -> tuple[str, ...]:
    """Read from its code, since a layer may be made in every `forward`, and `inspect.signature` is slow."""
    code = getattr(cell.forward if isinstance(cell, nn.Module) else cell, "__code__", None)
    if code is None:
        return ()
    return tuple(name for name in code.co_varnames[: code.co_argcount] if name != "self")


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
