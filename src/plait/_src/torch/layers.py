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

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        """The last layer's output at every step, and the final state, in the shapes that `torch.nn` gives them."""
        suffixes = ["", "_reverse"] if self.bidirectional else [""]
        weights = [[self._weights(f"_l{n}{suffix}") for suffix in suffixes] for n in range(self.num_layers)]
        initial = self._initial_state(input, hx, weights[0][0].weight_ih.dtype)
        is_unbatched = initial[0].ndim == 2
        if is_unbatched:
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
    """`torch.nn.LSTM`, with its arguments and its `state_dict`, as compiled loops with derivatives of every order.

    For example, `output, (h, c) = LSTM(8, 32, num_layers=2, bidirectional=True)(torch.randn(50, 4, 8))`.
    """


class GRU(_Layers, nn.GRU):
    """`torch.nn.GRU`, with its arguments and its `state_dict`, as compiled loops with derivatives of every order.

    For example, `output, h = GRU(8, 32, batch_first=True)(torch.randn(4, 50, 8))`.
    """


class RNN(_Layers, nn.RNN):
    """`torch.nn.RNN`, with its arguments and its `state_dict`, as compiled loops with derivatives of every order.

    For example, `output, h = RNN(8, 32, nonlinearity="relu")(torch.randn(50, 4, 8))`.
    """
