"""`LSTM`, `GRU` and `RNN`: PyTorch's own layers, whose steps are cells of a `Recurrence`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.nn.utils.rnn import PackedSequence

from plait._src.base.errors import ShapeError
from plait._src.torch.forms import Nest
from plait._src.torch.recurrence import Recurrence
from plait._src.torch.stack import run_layers
from plait._src.torch.tensors import HALF_TYPES, calling_line

_State = tuple[Tensor, ...]


@dataclass
class _Weights:
    """Of one layer in one direction, under PyTorch's names."""

    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None
    weight_hr: Tensor | None


def _lstm_step(weights: _Weights, x: Tensor, state: _State) -> _State:
    h, c = state
    write, forget, candidate, show = _sum_of_products(weights, x, h).chunk(4, 1)
    c = forget.sigmoid() * c + write.sigmoid() * candidate.tanh()
    h = show.sigmoid() * c.tanh()
    if weights.weight_hr is not None:
        h = linear(h, weights.weight_hr)
    return h, c


def _gru_step(weights: _Weights, x: Tensor, state: _State) -> _State:
    (h,) = state
    x_reset, x_keep, x_candidate = linear(x, weights.weight_ih, weights.bias_ih).chunk(3, 1)
    h_reset, h_keep, h_candidate = linear(h, weights.weight_hh, weights.bias_hh).chunk(3, 1)
    candidate = (x_candidate + (x_reset + h_reset).sigmoid() * h_candidate).tanh()
    return (candidate + (x_keep + h_keep).sigmoid() * (h - candidate),)


def _tanh_step(weights: _Weights, x: Tensor, state: _State) -> _State:
    return (_sum_of_products(weights, x, state[0]).tanh(),)


def _relu_step(weights: _Weights, x: Tensor, state: _State) -> _State:
    return (_sum_of_products(weights, x, state[0]).relu(),)


def _sum_of_products(weights: _Weights, x: Tensor, h: Tensor) -> Tensor:
    return linear(x, weights.weight_ih, weights.bias_ih) + linear(h, weights.weight_hh, weights.bias_hh)


_STEPS = {"LSTM": _lstm_step, "GRU": _gru_step, "RNN_TANH": _tanh_step, "RNN_RELU": _relu_step}


def _cell(mode: str, weights: _Weights) -> Callable[[Tensor, _State], _State]:
    step = _STEPS[mode]
    return lambda x, state: step(weights, x, state)


class _Layers(nn.RNNBase):
    """All that the three change in the classes of `torch.nn`, which they precede among their bases."""

    def forward(
        self, input: Tensor | PackedSequence, hx: Tensor | tuple[Tensor, Tensor] | None = None
    ) -> tuple[Nest, Nest]:
        """Run all the layers over a batch of sequences, or over one.

        Args:
            input: A tensor (steps, batch, features), or with `batch_first` (batch, steps, features); one sequence
                (steps, features); or a `PackedSequence`.
            hx: The first state, of shape (layers * directions, batch, width), or for an LSTM a pair `(h, c)` of such.
                For one sequence it has no batch axis. None is zeros.

        Returns:
            The last layer's output at every step, in the form of `input`, and the final state, in that of `hx`.
        """
        suffixes = ["", "_reverse"] if self.bidirectional else [""]
        weights = [[self._weights(f"_l{n}{suffix}") for suffix in suffixes] for n in range(self.num_layers)]
        initial = self._initial_state(input, hx, weights[0][0].weight_ih.dtype)
        is_unbatched = initial[0].ndim == 2
        if is_unbatched and isinstance(input, Tensor):
            input, initial = input.unsqueeze(1), [x.unsqueeze(1) for x in initial]

        layers = [[Recurrence(_cell(self.mode, w), reverse=n == 1) for n, w in enumerate(layer)] for layer in weights]
        by_cell = list(zip(*[x.unbind() for x in initial], strict=True))
        states = [by_cell[n : n + len(suffixes)] for n in range(0, len(by_cell), len(suffixes))]
        dropout = self.dropout if self.training else 0.0
        output, finals = run_layers(layers, input, states, dropout, self.batch_first and not is_unbatched)

        final = [torch.stack([state[n] for layer in finals for state in layer]) for n in range(len(initial))]
        if is_unbatched:
            output, final = output.squeeze(1), [x.squeeze(1) for x in final]
        return output, tuple(final) if self.mode == "LSTM" else final[0]

    def _weights(self, suffix: str) -> _Weights:
        """Read on each call, since hooks and parametrizations put new tensors under these names."""
        return _Weights(
            getattr(self, "weight_ih" + suffix),
            getattr(self, "weight_hh" + suffix),
            getattr(self, "bias_ih" + suffix) if self.bias else None,
            getattr(self, "bias_hh" + suffix) if self.bias else None,
            getattr(self, "weight_hr" + suffix) if self.proj_size else None,
        )

    def _initial_state(self, input: Any, hx: Any, dtype: torch.dtype) -> Sequence[Tensor]:
        """The parts of `hx`, or zeros, once both arguments are found to fit weights of this type."""
        data = input.data if isinstance(input, PackedSequence) else input
        batch = self._batch_shape(input)
        if batch is None or data.shape[-1] != self.input_size or not _goes_with(data, dtype):
            self._refuse(input, hx)
        cells = self.num_layers * (2 if self.bidirectional else 1)
        widths = [self.proj_size or self.hidden_size, self.hidden_size] if self.mode == "LSTM" else [self.hidden_size]
        shapes = [(cells, *batch, width) for width in widths]
        if hx is None:
            return [data.new_zeros(shape, dtype=dtype) for shape in shapes]
        parts = list(hx) if self.mode == "LSTM" else [hx]
        if not all(isinstance(x, Tensor) and _goes_with(x, dtype) for x in parts):
            self._refuse(input, hx)
        if [tuple(x.shape) for x in parts] != shapes:
            self._refuse(input, hx)
        return [x.to(dtype) for x in parts]

    def _batch_shape(self, input: Any) -> tuple[int, ...] | None:
        """Empty for a single sequence, and None for what is no sequence of vectors."""
        if isinstance(input, PackedSequence):
            return (int(input.batch_sizes[0]),) if input.data.ndim == 2 else None
        if not isinstance(input, Tensor) or input.ndim not in (2, 3):
            return None
        steps, *batch = input.shape[:-1]
        if batch and self.batch_first:
            steps, batch = batch[0], [steps]
        return tuple(batch) if steps > 0 else None

    def _refuse(self, input: Any, hx: Any) -> NoReturn:
        """Raise the installed PyTorch's own error. Its LSTM would run on packed input without a check."""
        if not isinstance(input, PackedSequence):
            super().forward(input, hx)
        elif hx is None:
            self.check_input(input.data, input.batch_sizes)
        else:
            self.check_forward_args(input.data, hx, input.batch_sizes)
        raise ShapeError(f"the input and the state do not fit {self} in their shapes or types", at=calling_line())


def _goes_with(tensor: Tensor, dtype: torch.dtype) -> bool:
    """Half precision is computed in float32, so the two mix."""
    return tensor.dtype == dtype or all(x in (*HALF_TYPES, torch.float32) for x in (tensor.dtype, dtype))


class LSTM(_Layers, nn.LSTM):
    """`torch.nn.LSTM` as compiled loops, with derivatives of every order.

    It is a subclass, with the same arguments, initial weights, `state_dict` and errors. Call it as
    `output, (h, c) = layer(input, hx)`.
    Weights are read on each call, so weight normalisation and pruning work. Half precision is computed in float32.

    Args:
        input_size: The features of a step of the input.
        hidden_size: The width of the state, in each layer and direction.
        num_layers: How many layers are stacked.
        bias: Whether the layers have biases.
        batch_first: Whether the input and the output are (batch, steps, features). The state is not affected.
        dropout: In training, the chance that a number is zeroed between two layers.
        bidirectional: Whether each layer also reads from the end, and joins the two outputs.
        proj_size: If above 0, `h` is projected to this width at each step.
        device, dtype: Where the weights are made, and their type.

    Example:
        >>> import torch
        >>> from plait.torch import LSTM
        >>> ours, theirs = LSTM(8, 16, batch_first=True), torch.nn.LSTM(8, 16, batch_first=True)
        >>> _ = ours.load_state_dict(theirs.state_dict())
        >>> x = torch.randn(4, 5, 8)
        >>> output, (h, c) = ours(x)
        >>> output.shape, h.shape, torch.allclose(output, theirs(x)[0], atol=1e-5)
        (torch.Size([4, 5, 16]), torch.Size([1, 4, 16]), True)
    """


class GRU(_Layers, nn.GRU):
    """`torch.nn.GRU` as compiled loops, with derivatives of every order.

    It is a subclass, with the same arguments, initial weights, `state_dict` and errors. Call it as
    `output, h = layer(input, hx)`.
    Weights are read on each call, so weight normalisation and pruning work. Half precision is computed in float32.

    Args:
        input_size: The features of a step of the input.
        hidden_size: The width of the state, in each layer and direction.
        num_layers: How many layers are stacked.
        bias: Whether the layers have biases.
        batch_first: Whether the input and the output are (batch, steps, features). The state is not affected.
        dropout: In training, the chance that a number is zeroed between two layers.
        bidirectional: Whether each layer also reads from the end, and joins the two outputs.
        device, dtype: Where the weights are made, and their type.

    Example:
        >>> import torch
        >>> from plait.torch import GRU
        >>> output, h = GRU(8, 16, bidirectional=True)(torch.randn(5, 4, 8))  # 5 steps of 4 sequences
        >>> output.shape, h.shape
        (torch.Size([5, 4, 32]), torch.Size([2, 4, 16]))
    """


class RNN(_Layers, nn.RNN):
    """`torch.nn.RNN` as compiled loops, with derivatives of every order.

    It is a subclass, with the same arguments, initial weights, `state_dict` and errors. Call it as
    `output, h = layer(input, hx)`.
    Weights are read on each call, so weight normalisation and pruning work. Half precision is computed in float32.

    Args:
        input_size: The features of a step of the input.
        hidden_size: The width of the state, in each layer and direction.
        num_layers: How many layers are stacked.
        nonlinearity: "tanh" or "relu".
        bias: Whether the layers have biases.
        batch_first: Whether the input and the output are (batch, steps, features). The state is not affected.
        dropout: In training, the chance that a number is zeroed between two layers.
        bidirectional: Whether each layer also reads from the end, and joins the two outputs.
        device, dtype: Where the weights are made, and their type.

    Example:
        >>> import torch
        >>> from plait.torch import RNN
        >>> output, h = RNN(8, 16, nonlinearity="relu")(torch.randn(5, 4, 8))  # 5 steps of 4 sequences
        >>> output.shape, torch.equal(output[-1], h[0])
        (torch.Size([5, 4, 16]), True)
    """
