"""`Stack`: layers of cells, in one direction or both."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_map

from plait._src.base.arguments import real_number
from plait._src.base.errors import ArgumentError, entry_point
from plait._src.torch.forms import Cell, Nest
from plait._src.torch.recurrence import Recurrence
from plait._src.torch.sequences import is_packed
from plait._src.torch.tensors import calling_line


class Stack(nn.Module):
    """Layers of PyTorch cells, each of which reads the output of the one before, as compiled loops.

    Call it as `output, states = stack(input, states)`.

    Args:
        layers: For each layer a cell, which is called as `cell(x, state)` as by `Recurrence`, or a pair of cells, of
            which the second reads each sequence from its end. A pair's outputs are joined along their first axis of
            features.
        dropout: In training, the chance that a number is zeroed between two layers.
        batch_first: Whether the input and the output are (batch, steps, ...), and not (steps, batch, ...).

    Example:
        >>> import torch
        >>> from plait.torch import Stack
        >>> stack = Stack([(torch.nn.GRUCell(8, 16), torch.nn.GRUCell(8, 16)), torch.nn.LSTMCell(32, 10)])
        >>> output, [(forwards, backwards), (h, c)] = stack(torch.randn(5, 4, 8))
        >>> output.shape, backwards.shape, c.shape
        (torch.Size([5, 4, 10]), torch.Size([4, 16]), torch.Size([4, 10]))
    """

    @entry_point
    def __init__(
        self, layers: Iterable[Cell | Sequence[Cell]], dropout: float = 0.0, batch_first: bool = False
    ) -> None:
        super().__init__()
        if not isinstance(layers, Iterable) or not (items := list(layers)):
            raise ArgumentError(f"Stack needs a list with a cell or a pair of cells for each layer, and got {layers!r}")
        if isinstance(dropout, bool) or not 0 <= real_number(dropout, "dropout") <= 1:
            raise ArgumentError(f"dropout must be a number from 0 to 1, not {dropout!r}")
        self.layers: Any = nn.ModuleList(map(_directions, items))
        self.dropout, self.batch_first = float(dropout), bool(batch_first)

    def extra_repr(self) -> str:
        """The options, which PyTorch shows when it prints the module."""
        return f"dropout={self.dropout}, batch_first={self.batch_first}"

    def forward(
        self, input: Tensor | PackedSequence | Nest, states: Sequence[Nest] | None = None
    ) -> tuple[Nest, list[Nest]]:
        """Run all the layers over a batch of sequences.

        Args:
            input: A tensor of shape (steps, batch, ...), a `PackedSequence`, or a tuple or dict of either kind.
            states: An item for each layer: its cell's first state, or a pair of states for a pair of cells. None, for
                an item or for all, leaves the first state to the cells, which are then given None.

        Returns:
            The last layer's output at every step, and a list of the final states in the form of `states`.
        """
        if states is None:
            states = [None] * len(self.layers)
        _check_count(states, len(self.layers), "the states must be a list with an item for each layer")
        initial = [_for_each_direction(state, len(layer)) for state, layer in zip(states, self.layers, strict=True)]
        dropout = self.dropout if self.training else 0.0
        output, finals = run_layers(self.layers, input, initial, dropout, self.batch_first)
        return output, [final[0] if len(final) == 1 else tuple(final) for final in finals]


def _directions(layer: Any) -> nn.ModuleList:
    if not isinstance(layer, tuple | list | nn.ModuleList):
        return nn.ModuleList([Recurrence(layer)])
    if len(layer) != 2:
        raise ArgumentError(f"a layer of a Stack is a cell or a pair of cells, and this one has {len(layer)}")
    return nn.ModuleList([Recurrence(layer[0]), Recurrence(layer[1], reverse=True)])


def _for_each_direction(state: Any, directions: int) -> Sequence[Any]:
    if state is None or directions == 1:
        return [state] * directions
    _check_count(state, directions, "a pair of cells takes a pair of states")
    return list(state)


def _check_count(states: Any, count: int, rule: str) -> None:
    if not isinstance(states, tuple | list):
        raise ArgumentError(f"{rule}, not {type(states).__name__}", at=calling_line())
    if len(states) != count:
        raise ArgumentError(f"{rule}: {count} states, not {len(states)}", at=calling_line())


def run_layers(
    layers: Sequence[Sequence[Recurrence]],
    input: Any,
    states: Sequence[Sequence[Any]],
    dropout: float,
    batch_first: bool,
) -> tuple[Any, list[list[Any]]]:
    """The last layer's output, and the final states. These go by layer and then by direction, as `states` do."""
    sequences = _transposed(input) if batch_first else input
    finals: list[list[Any]] = []
    for layer, initial in zip(layers, states, strict=True):
        if finals and dropout:
            sequences = _map_rows(functools.partial(_dropped, dropout), sequences)
        results = [direction(sequences, state) for direction, state in zip(layer, initial, strict=True)]
        outputs = [output for output, _ in results]
        sequences = outputs[0] if len(outputs) == 1 else _map_rows(_joined, *outputs)
        finals.append([final for _, final in results])
    return _transposed(sequences) if batch_first else sequences, finals


def _dropped(chance: float, rows: Tensor) -> Tensor:
    return nn.functional.dropout(rows, chance) if rows.is_floating_point() else rows


def _joined(forwards: Tensor, backwards: Tensor) -> Tensor:
    return torch.cat([forwards, backwards], 1)


def _map_rows(function: Callable[..., Tensor], *outputs: Any) -> Any:
    """Apply a function of tensors with one row for each step of each sequence, to each part of the outputs."""

    def apply(*parts: Any) -> Any:
        first = parts[0]
        if is_packed(first):
            rows = function(*[x.data for x in parts])
            return PackedSequence(rows, first.batch_sizes, first.sorted_indices, first.unsorted_indices)
        rows = function(*[x.flatten(0, 1) for x in parts])
        return torch.unflatten(rows, 0, first.shape[:2])

    return tree_map(apply, *outputs, is_leaf=is_packed)


def _transposed(sequences: Any) -> Any:
    """What has no two axes to exchange is packed, or left for `Recurrence` to refuse."""
    return tree_map(
        lambda x: x.transpose(0, 1) if isinstance(x, Tensor) and x.ndim > 1 else x, sequences, is_leaf=is_packed
    )
