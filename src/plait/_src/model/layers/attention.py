"""Additive attention."""

from __future__ import annotations

from typing import Any

from plait._src.base.errors import ArgumentError
from plait._src.model.graph.function import Function
from plait._src.model.graph.initializers import InitLike
from plait._src.model.layers.constructors import GLOROT, OFF, ON, constructor
from plait._src.model.layers.delays import PastValueWindow
from plait._src.model.layers.dense import Dense
from plait._src.model.layers.normalization import Stabilizer
from plait._src.model.layers.wiring import credited, define
from plait._src.model.ops import alias, element_select, reduce_sum, reshape, sequence, softmax, tanh

_NEVER = -1e30
"""The score of padding. Unlike minus infinity, it gives no NaN for an empty sequence."""
_WINDOW_PENALTY = 50


@constructor
def AttentionModel(
    attention_dim: int,
    attention_span: int | None = None,
    attention_axis: int | None = None,
    init: InitLike = GLOROT,
    go_backwards: bool = OFF,
    enable_self_stabilization: bool = ON,
    name: str = "",
) -> Function:
    """A layer of (encoder states, decoder state) that returns a weighted mean of the encoder's states.

    The first argument is a sequence. The second is a value for each sequence, or a sequence on an axis of its own, such
    as the state within a recurrence's step.

    The weights are `softmax(tanh(encoded @ A + state @ B) @ v)` over the encoder's frames, and are named
    `attention_weights` in the graph. A is `(encoder's size, attention_dim)`, B is `(decoder's size, attention_dim)` and
    v is `(attention_dim, 1)`. Each is the `W` of a `Dense` layer.

    `default_options` can set `init`, `go_backwards` and `enable_self_stabilization`.

    Args:
        attention_dim: The size to which both arguments are projected.
        attention_span: Attend only to this many final frames. None attends to all.
        attention_axis: With `attention_span`, the new static axis on which those frames are stacked, such as -2 for
            frames that are vectors. The result keeps it, with size 1.
        init: The first values of A, B and v: an initializer or a number.
        go_backwards: With `attention_span`, attend to the first frames. It makes no difference without.
        enable_self_stabilization: Whether a `Stabilizer` scales the input of each product, and the result.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> encoded, state = P.sequence.input_variable(2), P.input_variable(3)
        >>> context = P.layers.AttentionModel(4, init=0)(encoded, state)  # All frames weigh the same.
        >>> context.eval({encoded: [[[1, 2], [3, 6]]], state: [[0, 0, 0]]}).round(3).tolist()
        [[2.0, 4.0]]
    """
    if (attention_span is None) != (attention_axis is None):
        raise ArgumentError("AttentionModel takes both attention_span and attention_axis, or neither")

    def stabilizer() -> Function:
        return Stabilizer(enable_self_stabilization=enable_self_stabilization)

    def projection(size: int) -> Function:
        return stabilizer() >> Dense(size, init=init, input_rank=1, bias=False)

    to_key, to_query, to_score = projection(attention_dim), projection(attention_dim), projection(1)
    rescale = stabilizer()

    def scores(frames: Any, state: Any) -> Any:
        return to_score(tanh(to_query(state) + sequence.broadcast_as(to_key(frames), state)))

    def over_all_frames(encoded: Any, state: Any) -> Any:
        frames, is_real = credited("AttentionModel", sequence.unpack(encoded, 0)).outputs
        mask = sequence.broadcast_as(reshape(is_real, (1,), 1), state)
        weights = _weights(element_select(mask, scores(frames, state), _NEVER), 0)
        return rescale(reshape(reduce_sum(weights * sequence.broadcast_as(frames, state), axis=0), (), 0, 1))

    def over_window(encoded: Any, state: Any) -> Any:
        assert attention_span is not None and attention_axis is not None
        window = PastValueWindow(attention_span, attention_axis, go_backwards)
        frames, is_real = credited("AttentionModel", window(encoded)).outputs
        penalty = (sequence.broadcast_as(is_real, state) - 1) * _WINDOW_PENALTY
        weights = _weights(scores(frames, state) + penalty, attention_axis)
        return rescale(reduce_sum(sequence.broadcast_as(frames, state) * weights, axis=attention_axis))

    if attention_span is None:
        return define(over_all_frames, ["encoder_hidden_state", "decoder_hidden_state"], name)
    return define(over_window, ["h_enc", "h_dec"], name)


def _weights(scores: Any, axis: Any) -> Function:
    return alias(softmax(scores, axis=axis), name="attention_weights")
