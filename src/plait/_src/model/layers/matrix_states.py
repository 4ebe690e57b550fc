"""Layers that keep a matrix as their state, and read each output from it. Both are plain arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError
from plait._src.model.graph.dimensions import INFERRED, ShapeLike
from plait._src.model.graph.function import Function, TensorLike
from plait._src.model.graph.initializers import InitLike, next_seed, uniform
from plait._src.model.graph.stored import Parameter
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
    shape: ShapeLike,
    state_size: int = 16,
    step_rank: int | None = None,
    init: InitLike = GLOROT,
    go_backwards: bool = OFF,
    initial_state: TensorLike | None = ZERO,
    name: str = "",
) -> Function:
    """Mamba's selective state space, S6 (Gu and Dao, 2023), from a sequence of `shape` channels to one as wide.

    The state is `(shape, state_size)`. At each frame `h = exp(step * A) * h + step * B * x`, and the output is
    `h @ C + D * x`, where `A = -exp(A_log)`. `x @ W` holds `step_rank` numbers r, then B, then C. The step is
    `softplus(r @ W_step + b_step)`.

    `W` is `(shape, step_rank + 2 * state_size)`, `W_step` is `(step_rank, shape)`, `A_log` is `(shape, state_size)`,
    and `b_step` and `D` are `(shape,)`.

    `default_options` can set `init`, `go_backwards` and `initial_state`.

    Args:
        shape: The number of channels, in the input and in the output.
        state_size: How many numbers of state each channel has.
        step_rank: From how many numbers the channels' steps are computed. None is a sixteenth of `shape`, rounded up.
        init: The first values of `W`. The other parameters start as in the paper.
        go_backwards: Run from the last frame to the first. The output stays in the input's order.
        initial_state: The state before the first step: a number, an array, a parameter, or a value for each sequence.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> y = P.layers.SelectiveScan(4, state_size=3)(P.sequence.input_variable(4))
        >>> y.shape, y.W.shape, y.A_log.shape
        ((4,), (4, 7), (4, 3))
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
    shape: ShapeLike,
    num_heads: int = 1,
    head_size: int | None = None,
    gated: bool = False,
    filter_size: int = 4,
    init: InitLike = GLOROT,
    go_backwards: bool = OFF,
    initial_state: TensorLike | None = ZERO,
    name: str = "",
) -> Function:
    """Linear attention by the delta rule (Yang et al., 2024), from a sequence to one of `shape` channels.

    `x @ W` holds the queries q, keys k and values v. Each channel of them is filtered over the last `filter_size`
    frames, with `taps[n]` for n frames ago, and goes through `silu`. A head's q and k are scaled to length 1.

    The state is `(num_heads, head_size, head_size)`. At each frame `S += outer(k, beta * (v - k @ S))`, with
    `beta = sigmoid(x @ W_beta)`. A head reads `q @ S`, normalises that by its root mean square and multiplies by
    `scale`. `P` projects the heads to `shape`.

    With `inner = num_heads * head_size`, `W` is `(inputs, 3 * inner)`, `taps` is `(filter_size, 3 * inner)`, `W_beta`
    is `(inputs, num_heads)`, `scale` is `(head_size,)` and `P` is `(inner, shape)`.

    `default_options` can set `init`, `go_backwards` and `initial_state`.

    Args:
        shape: The number of output channels.
        num_heads: The number of heads.
        head_size: The size of a head's queries, keys and values. With None, the heads share out `shape`.
        gated: Make it Gated DeltaNet: S first decays by `exp(-exp(A_log) * softplus(x @ W_step + b_step))`, and what
            `P` projects is multiplied by `silu(x @ W_gate)`. `W_step` is `(inputs, num_heads)`, `A_log` and `b_step`
            are `(num_heads,)`, and `W_gate` is `(inputs, inner)`.
        filter_size: How many frames the filter spans, with the present one.
        init: The first values of `W`, `W_beta`, `P`, `W_step` and `W_gate`: an initializer or a number.
        go_backwards: Run from the last frame to the first. The output stays in the input's order.
        initial_state: The state before the first step: a number, an array, a parameter, or a value for each sequence.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> y = P.layers.DeltaNet(8, num_heads=2)(P.sequence.input_variable(5))
        >>> y.shape, y.W.shape, y.scale.shape
        ((8,), (5, 24), (4,))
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
