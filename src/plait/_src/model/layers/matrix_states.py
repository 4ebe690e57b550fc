"""Layers that keep a matrix as their state, and read each output from it. Both are plain arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError
from plait._src.model.graph.dimensions import INFERRED
from plait._src.model.graph.function import Function
from plait._src.model.graph.initializers import next_seed, uniform
from plait._src.model.graph.variable import Parameter
from plait._src.model.layers.cells import one_size
from plait._src.model.layers.constructors import GLOROT, OFF, ZERO, constructor
from plait._src.model.layers.recurrence import as_initial_state, close_cycle
from plait._src.model.layers.wiring import block_if_stored
from plait._src.model.ops import exp, reduce_mean, reduce_sum, reshape, sequence, sigmoid, softplus, times
from plait._src.model.ops.library import call


def _step_bias(count: int) -> Parameter:
    """Its softplus starts log-uniform between 0.001 and 0.1, so that memories have many lengths."""
    steps = 10 ** np.random.default_rng(next_seed()).uniform(-3, -1, count)
    return Parameter(count, np.log(np.expm1(steps)), name="b_step")


@constructor
def SelectiveScan(
    shape: Any,
    state_size: int = 16,
    step_rank: int | None = None,
    init: Any = GLOROT,
    go_backwards: bool = OFF,
    initial_state: Any = ZERO,
    name: str = "",
) -> Function:
    """Mamba's selective state space, S6 (Gu and Dao, 2023), from a sequence of `shape` channels to one as wide.

    The state is (shape, state_size). At each frame `h = exp(step * A) * h + step * B * x`, and the output is
    `h @ C + D * x`, where `A = -exp(A_log)`. `x @ W` holds `step_rank` numbers r (default: a sixteenth of `shape`),
    then B, then C. The step is `softplus(r @ W_step + b_step)`. `init` is for `W`; the rest start as in the paper.
    """
    width, order = one_size("SelectiveScan", "shape", shape), whole_number(state_size, "state_size", 1)
    rank = math.ceil(width / 16) if step_rank is None else whole_number(step_rank, "step_rank", 1)
    W = Parameter((width, rank + 2 * order), init, name="W")
    W_step, b_step = Parameter((rank, width), uniform(rank**-0.5), name="W_step"), _step_bias(width)
    A_log = Parameter((width, order), np.log(np.tile(np.arange(1, order + 1), (width, 1))), name="A_log")
    D = Parameter(width, 1, name="D")
    initial = as_initial_state(initial_state)

    def selective_scan(x: Any) -> Any:
        selected = times(x, W)
        r, B, C = selected[:rank], selected[rank:-order], selected[-order:]
        step = reshape(softplus(times(r, W_step) + b_step), (width, 1))

        def update(h: Any) -> Any:
            return exp(step * -exp(A_log)) * h + step * reshape(x, (width, 1)) * B

        return reduce_sum(_states("SelectiveScan", update, initial, go_backwards) * C, -1, keepdims=False) + D * x

    return block_if_stored("SelectiveScan", name, selective_scan, initial)


@constructor
def DeltaNet(
    shape: Any,
    num_heads: int = 1,
    head_size: int | None = None,
    gated: bool = False,
    filter_size: int = 4,
    init: Any = GLOROT,
    go_backwards: bool = OFF,
    initial_state: Any = ZERO,
    name: str = "",
) -> Function:
    """Linear attention by the delta rule (Yang et al., 2024), from a sequence to one of `shape` channels.

    `x @ W` holds the queries q, keys k and values v. Each channel of them is filtered over the last `filter_size`
    frames, with `taps[n]` for n frames ago, and goes through `silu`. A head's q and k are scaled to length 1.

    The state is (num_heads, head_size, head_size), and the heads share out `shape` unless `head_size` is given. At each
    frame `S += outer(k, beta * (v - k @ S))`, with `beta = sigmoid(x @ W_beta)`. A head reads `q @ S`, normalises that
    by its root mean square and multiplies by `scale`. `P` projects the heads to `shape`.

    With `gated` it is Gated DeltaNet: S first decays by `exp(-exp(A_log) * softplus(x @ W_step + b_step))`, and what
    `P` projects is multiplied by `silu(x @ W_gate)`.
    """
    width, heads = one_size("DeltaNet", "shape", shape), whole_number(num_heads, "num_heads", 1)
    if head_size is None and width % heads:
        raise ArgumentError(
            f"DeltaNet cannot share out {width} channels among {heads} heads",
            hint="Make shape a multiple of num_heads, or give head_size.",
        )
    size = width // heads if head_size is None else whole_number(head_size, "head_size", 1)
    span, inner = whole_number(filter_size, "filter_size", 1), heads * size
    W, W_beta = Parameter((INFERRED, 3 * inner), init, name="W"), Parameter((INFERRED, heads), init, name="W_beta")
    taps = Parameter((span, 3 * inner), uniform(span**-0.5), name="taps")
    scale, P = Parameter(size, 1, name="scale"), Parameter((inner, width), init, name="P")
    if gated:
        W_step, b_step = Parameter((INFERRED, heads), init, name="W_step"), _step_bias(heads)
        A_log = Parameter(heads, np.log(np.random.default_rng(next_seed()).uniform(1, 16, heads)), name="A_log")
        W_gate = Parameter((INFERRED, inner), init, name="W_gate")
    initial, direction = as_initial_state(initial_state), -1 if go_backwards else 1

    def delta_net(x: Any) -> Any:
        projected = times(x, W)
        filtered = sum(taps[n] * sequence.delay(projected, 0, direction * n) for n in range(span))
        stacked = reshape(call("silu", filtered), (3 * heads, size))
        q, k, v = _unit(stacked[:heads]), _unit(stacked[heads:-heads]), stacked[-heads:]
        beta = reshape(sigmoid(times(x, W_beta)), (heads, 1))

        def update(S: Any) -> Any:
            if gated:
                S = S * reshape(exp(-exp(A_log) * softplus(times(x, W_step) + b_step)), (heads, 1, 1))
            return S + call("einsum", "hk,hv->hkv", k, beta * (v - call("einsum", "hk,hkv->hv", k, S)))

        read = call("einsum", "hk,hkv->hv", q * size**-0.5, _states("DeltaNet", update, initial, go_backwards))
        joined = reshape(read * call("rsqrt", reduce_mean(read * read, -1) + 1e-5) * scale, inner)
        return times(joined * call("silu", times(x, W_gate)) if gated else joined, P)

    return block_if_stored("DeltaNet", name, delta_net, initial)


def _unit(rows: Any) -> Any:
    return rows * call("rsqrt", reduce_sum(rows * rows, -1) + 1e-6)


def _states(layer: str, update: Callable[[Any], Any], initial: Any, go_backwards: bool) -> Any:
    return close_cycle(layer, lambda state: update(state).outputs, [initial], -1 if go_backwards else 1)[0]
