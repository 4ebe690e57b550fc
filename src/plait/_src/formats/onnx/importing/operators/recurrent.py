"""RNN, GRU and LSTM, as recurrences in plain arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import INT64
from plait._src.formats.onnx.importing.arrays import (
    arange,
    broadcast_to,
    cast,
    full,
    move_axis,
    narrow,
    pick,
    reshape,
    stack,
    transpose,
)
from plait._src.formats.onnx.importing.calls import Converter, OperatorCall
from plait._src.formats.onnx.importing.operators.elementwise import ACTIVATIONS
from plait._src.formats.onnx.importing.products import matmul
from plait._src.formats.onnx.importing.steps import Steps
from plait._src.formats.onnx.importing.tensors import Tensor

_Activation = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class _Cell:
    """One direction of an operator. Its weights have their gates side by side, in ONNX's order."""

    call: OperatorCall
    direction: int
    activations: list[_Activation]

    @property
    def width(self) -> Extent:
        return self.call[2].shape[2]

    def gates(self, x: Tensor, first: int, count: int = 1) -> Tensor:
        return narrow(x, x.rank - 1, self.width * first, self.width * count)

    def weights(self, position: int) -> Tensor:
        return transpose(pick(self.call[position], 0, self.direction), [1, 0])

    def biased(self, x: Tensor, first: int) -> Tensor:
        """With the biases from the gate `first` on. The input's come before the state's."""
        if (biases := self.call.optional(3)) is None:
            return x
        return x + narrow(pick(biases, 0, self.direction), 0, self.width * first, x.shape[-1])

    def activate(self, which: int, x: Tensor) -> Tensor:
        limit = self.call.get("clip", None)
        return self.activations[which](x if limit is None else x.clip(-limit, limit))

    def plain(self, given: Tensor, hidden: Tensor) -> list[Tensor]:
        return [self.activate(0, self.biased(given, 1) + matmul(hidden, self.weights(2)))]

    def gated(self, given: Tensor, hidden: Tensor) -> list[Tensor]:
        weights, resets_product = self.weights(2), self.call.get("linear_before_reset", 0)
        recalled = self.biased(matmul(hidden, weights if resets_product else self.gates(weights, 0, 2)), 3)
        update, reset = (self.activate(0, self.gates(given, n) + self.gates(recalled, n)) for n in range(2))
        if resets_product:
            kept = reset * self.gates(recalled, 2)
        else:
            kept = self.biased(matmul(reset * hidden, self.gates(weights, 2)), 5)
        return [(1 - update) * self.activate(1, self.gates(given, 2) + kept) + update * hidden]

    def long_short_term(self, given: Tensor, hidden: Tensor, memory: Tensor) -> list[Tensor]:
        total, peepholes = self.biased(given, 4) + matmul(hidden, self.weights(2)), self.call.optional(7)

        def gate(n: int, seen: Tensor) -> Tensor:
            x = self.gates(total, n)
            return self.activate(
                0, x if peepholes is None else x + self.gates(pick(peepholes, 0, self.direction), n) * seen
            )

        admit = gate(0, memory)
        keep = 1 - admit if self.call.get("input_forget", 0) else gate(2, memory)
        memory = keep * memory + admit * self.activate(1, self.gates(total, 3))
        return [gate(1, memory) * self.activations[2](memory), memory]


_KINDS: dict[str, tuple[Callable[..., list[Tensor]], list[str]]] = {
    "RNN": (_Cell.plain, ["Tanh"]),
    "GRU": (_Cell.gated, ["Sigmoid", "Tanh"]),
    "LSTM": (_Cell.long_short_term, ["Sigmoid", "Tanh", "Tanh"]),
}


def _activations(call: OperatorCall, default: list[str]) -> list[_Activation]:
    """Each takes the next alpha and beta, if it has a use for them."""
    known = {name.lower(): entry for name, entry in ACTIVATIONS.items()}
    given = {name: iter(call.get(f"activation_{name}", [])) for name in ("alpha", "beta")}

    def activation(name: str) -> _Activation:
        if name.lower() not in known or name.lower() == "selu":
            raise UnsupportedError(f"it has the unknown activation {name!r}")
        function, defaults = known[name.lower()]
        settings = [next(given[key], default) for key, default in defaults.items()]
        return lambda x: function(x, *settings)

    return [activation(name) for name in call.get("activations", default)]


def _run(cell: _Cell, x: Tensor, initials: list[Tensor], backwards: bool) -> list[Tensor]:
    """The output at each step, then the final states."""
    (length, count, _), lengths = x.shape, cell.call.optional(4)
    with Steps(cell.call.model.batch, length, count, backwards) as steps:
        states = [steps.state(initial, 0) for initial in initials]
        given = cell.biased(matmul(steps.frames(x, 0, 1), cell.weights(1)), 0)
        new = _KINDS[cell.call.operator][0](cell, given, *states)
        result = new[0]
        if lengths is not None:
            is_real = steps.frames(
                reshape(arange(length), (length, 1, 1)) < reshape(cast(lengths, INT64), (count, 1)), 0, 1
            )
            new, result = [is_real.select(*pair) for pair in zip(new, states, strict=True)], is_real.select(result, 0)
        finals, results = steps.close(new, [result])
    return results + finals


def recurrence(call: OperatorCall) -> list[Tensor]:
    call.ignore("hidden_size", "output_sequence")
    directions = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    ways, is_batch_first = directions[call.choice("direction", *directions)], call.get("layout", 0)
    x, default = move_axis(call[0], is_batch_first, 0), _KINDS[call.operator][1]
    activations, runs = _activations(call, default * len(ways)), []
    for direction, backwards in enumerate(ways):
        cell = _Cell(call, direction, activations[direction * len(default) :])
        initials = [
            full((x.shape[1], cell.width), 0, x.dtype)
            if (given := call.optional(position)) is None
            else broadcast_to(pick(given, is_batch_first, direction), (x.shape[1], cell.width))
            for position in ((5, 6) if call.operator == "LSTM" else (5,))
        ]
        runs.append(_run(cell, x, initials, backwards))
    outputs, *finals = zip(*runs, strict=True)
    return [move_axis(stack(outputs, 1), 2, 0 if is_batch_first else 2), *(stack(x, is_batch_first) for x in finals)]


CONVERTERS: dict[str, Converter] = dict.fromkeys(_KINDS, recurrence)
