"""Small models that between them reach every routine of the CUDA back end. Each is a loss and its data."""

import numpy as np
import scipy.sparse

import plait as P
from plait.layers import LSTM, Convolution, Dense, Dropout, Embedding, LayerNormalization, MaxPooling, Recurrence


def _normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def _weights(*shape):
    return P.parameter(shape, init=P.glorot_uniform())


def _sequences(width, lengths):
    x = P.sequence.input_variable(width)
    return x, {x: [_normal(n + 1, length, width)[n] for n, length in enumerate(lengths)]}


def _squares(y):
    return P.reduce_sum(P.square(y))


def lstm():
    """With more sequences than one ensemble takes."""
    x, data = _sequences(5, [3, 0, 1, 4, 2] * 4)
    return _squares(Recurrence(LSTM(96))(x)), data


def normalized():
    x, data = _sequences(3, [3, 1, 2])
    w, r, out, norm = _weights(3, 330), _weights(37, 330), _weights(330, 37), LayerNormalization()
    return _squares(Recurrence(lambda h, x: P.tanh(norm(x @ w + h @ r)) @ out, go_backwards=True)(x)), data


def attention():
    source = P.sequence.input_variable(4, sequence_axis=P.Axis("source"))
    x, data = _sequences(3, [2, 3])
    attend, cell = P.layers.AttentionModel(6), P.layers.GRU(5)
    y = Recurrence(lambda h, x: cell(h, P.splice(x, attend(source, h))))(x)
    return _squares(y), data | {source: [_normal(5, 4), _normal(2, 4)]}


def matrix_state():
    x, data = _sequences(9, [2, 3])
    r, state = _weights(9, 9), P.placeholder((11, 9), x.dynamic_axes)
    new = P.tanh(P.sequence.past_value(state) @ r + _weights(11, 9) * x)
    return _squares(new.replace_placeholders({state: new.output})), data


def perceptron():
    x = P.input_variable(130)
    hidden = Dense(140, P.tanh, init_bias=0.1)(x)
    return _squares(P.times_transpose(Dropout(0.3)(hidden), _weights(101, 140))), {x: _normal(90, 130)}


def convolution():
    x = P.input_variable((2, 9, 8))
    hidden = Convolution((3, 3), 70, activation=P.tanh, pad=True)(MaxPooling((2, 2))(x * _weights(2, 1, 1)))
    return _squares(Convolution((2, 4), 8, strides=2)(hidden)), {x: _normal(2, 2, 9, 8)}


def long_grouped_convolution():
    x = P.input_variable((4, P.FreeDimension))
    y = P.convolution(_weights(6, 2, 3), P.tanh(x * _weights(4, 1)), auto_padding=[False, True], groups=2)
    return _squares(y), {x: _normal(2, 4, 600)}


def convolution_in_a_loop():
    x = P.sequence.input_variable((2, 5))
    kernel = _weights(2, 2, 3)
    y = Recurrence(lambda h, x: P.tanh(x + P.convolution(kernel, P.reshape(h, (2, 5)), auto_padding=[False, True])))(x)
    return _squares(y), {x: [_normal(10, 2, 5), _normal(2, 2, 5)]}


def sparse():
    x = P.sequence.input_variable(40, is_sparse=True)
    data = [scipy.sparse.random(n, 40, 0.1, "csr", np.float32, n) for n in (5, 3)]
    y = P.sequence.reduce_sum(Embedding(7)(x)) * P.sequence.reduce_max(P.reduce_sum(x * _weights(40)))
    return _squares(y) + _squares(P.sequence.last(Convolution(3, 4, sequential=True, pad=True)(x))), {x: data}


def ranks():
    x = P.input_variable((3, 70))
    values, places = P.top_k(x * _weights(70), 4).outputs
    return _squares(values * places), {x: _normal(4, 3, 70)}


def greedy_feedback():
    """Each step's choice is an index, which must be checked."""
    x, data = _sequences(6, [4, 2, 3])
    table = _weights(6, 6)
    return _squares(Recurrence(lambda h, x: x + 0.5 * h + P.reshape(P.gather(table, P.argmax(h + x)), 6))(x)), data


def chosen_frames():
    x, data = _sequences(4, [5, 3, 6])
    y = Dense(3)(x)
    return _squares(P.sequence.gather(y, P.greater(P.reduce_sum(x), 0))), data


def ctc():
    x, data = _sequences(4, [6, 4])
    labels = P.sequence.input_variable(4)
    spoken = [
        np.eye(4)[[0, 0, 1, 1, 2, 2]] * [[2], [1], [2], [1], [2], [1]],
        np.eye(4)[[1, 1, 1, 0]] * [[2], [1], [1], [2]],
    ]
    return P.forward_backward(P.labels_to_graph(labels), Dense(4)(x), 3), data | {labels: spoken}


MODELS = {
    make.__name__: make
    for make in (
        *(lstm, normalized, attention, matrix_state, perceptron, convolution, long_grouped_convolution),
        *(convolution_in_a_loop, sparse, ranks, greedy_feedback, chosen_frames, ctc),
    )
}


def assert_same_gradients(loss, data, device, tolerance):
    """Compare the loss and its gradients with the CPU's, and return the largest relative difference."""
    results = []
    for twin, where in ((loss.clone("share"), P.cpu()), (loss.clone("share"), device)):
        fed = dict(zip(twin.arguments, map(data.get, loss.arguments), strict=True))
        state, values = twin.forward(fed, twin.outputs, twin.outputs, device=where)
        gradients = twin.backward(state, {twin.output: 1.0}, loss.parameters)
        parts = values[twin.output] if isinstance(values[twin.output], list) else [values[twin.output]]
        results.append([np.concatenate(parts, axis=None), *gradients.values()])
    errors = [np.abs(ours - theirs).max() / np.abs(theirs).max() for theirs, ours in zip(*results, strict=True)]
    assert all(error < tolerance for error in errors), errors
    return max(errors)
