"""Recurrences and derived axes in ONNX Runtime: on ragged batches, and in CNTK's form, which takes one sequence."""

import numpy as np
import pytest
from export.agreement import assert_agrees, exported, onnx, operators, random_data, session

import plait as C
from plait._src.model.ops.derivatives import pull_back
from plait.layers import GRU, LSTM, Dense, Embedding, Fold, Recurrence, RecurrenceFrom

S = C.sequence


def looped(x, step):
    state = C.placeholder(x.shape, x.dynamic_axes)
    return (y := step(state)).replace_placeholders({state: y.output})


def scattered(x):
    condition = C.greater(x[0], 0)
    return S.scatter(Recurrence(C.plus)(S.gather(x, condition)), condition)


def attending(x):
    keys, mask = S.unpack(x, 0).outputs
    return Recurrence(lambda h, y: C.tanh(y + C.reduce_sum(keys * h, axis=0, keepdims=False) + C.reduce_sum(mask)))(x)


def own_gradient(x):
    y = Recurrence(GRU(3), go_backwards=True)(x)
    return C.combine(pull_back([y.output], [C.sin(x).output], [x]))


NETWORKS = {
    "both directions": lambda x: C.splice(Recurrence(LSTM(4))(x), Recurrence(GRU(2), True, initial_state=0.3)(x)),
    "fold": lambda x: Fold(GRU(4), go_backwards=True)(x),
    "from a state": lambda x: RecurrenceFrom(GRU(3), go_backwards=True)(Dense(3)(S.last(x)), x),
    "long delays": lambda x: looped(x, lambda h: C.tanh(x + S.past_value(h, 0.5, 3) - S.past_value(h, -1, 2))),
    "long advances": lambda x: looped(x, lambda h: C.tanh(x + S.future_value(h, 0.5, 3) * S.future_value(h, 2))),
    "back and forth": lambda x: looped(x, lambda h: S.past_value(x + C.tanh(S.future_value(h, 0.3) + x), 0.1, 3)),
    "forth and back": lambda x: looped(x, lambda h: S.future_value(x + C.tanh(S.past_value(h, 0.3) + x), 0.1, 2)),
    "no input but the axis": lambda x: Recurrence(lambda h, y: h + 1 + C.zeros_like(y))(x),
    "delays": lambda x: S.past_value(x, 2, 5) + S.future_value(x, S.first(x), 2) * S.is_last(x),
    "slices": lambda x: C.combine(S.slice(x, 2, 0), S.slice(x, -3, -1), S.slice(x, 1, 4), S.slice(x, 2, 3)),
    "a loop over a slice": lambda x: Fold(GRU(2))(S.slice(x, 0, 2)),
    "gather": lambda x: S.gather(x, C.greater(x[0], 0)),
    "gather nothing": lambda x: Recurrence(C.plus)(S.gather(x, C.greater(x[0], 100))),
    "repeat": lambda x: C.combine(S.where(x[0] * 2 + 0.5), S.where(S.broadcast_as(1.2, x))),
    "scatter": scattered,
    "attention": attending,
    "unpack a slice": lambda x: S.unpack(S.slice(x, 1, 0), -1),
    "strided windows": lambda x: C.combine(
        [C.layers.SequentialConvolution(3, 2, strides=2, pad=pad)(x) for pad in (False, True)]
    ),
    "reductions": lambda x: C.combine(S.reduce_max(x), S.softmax(x), C.reduce_mean(x, C.Axis.all_axes())),
    "a gradient": own_gradient,
}


@pytest.mark.parametrize("name", NETWORKS)
def test_ragged_batches(name, tmp_path):
    model = NETWORKS[name](S.input_variable(3, needs_gradient=True))
    for lengths in [(5, 0, 1, 8, 2), (1,)]:
        assert_agrees(model, tmp_path, random_data(model, lengths))


@pytest.mark.parametrize("name", [name for name in NETWORKS if name != "gather nothing"])
def test_one_sequence(name, tmp_path):
    model = NETWORKS[name](S.input_variable(3, needs_gradient=True))
    assert_agrees(model, tmp_path, random_data(model, (7,)), dynamic=False)


def test_a_recurrence_is_one_scan_with_the_input_product_outside(tmp_path):
    path = exported(Recurrence(LSTM(4), initial_state=0.2)(S.input_variable(3)), tmp_path)
    (scan,) = (node for node in onnx.load(path).graph.node if node.op_type == "Scan")
    (body,) = (each.g for each in scan.attribute if each.name == "body")
    inside = [node.op_type for node in body.node]
    assert (operators(path).count("MatMul"), inside.count("MatMul")) == (1, 1)
    assert not {"Where", "Expand", "Cast"} & set(inside)


def signature(values):
    return {x.name: x.shape for x in values}


def test_names_shapes_and_padding(tmp_path):
    words = S.input_variable(5, is_sparse=True, name="words")
    speech = S.input_variable((C.FreeDimension, 2), sequence_axis=C.Axis("audio"), name="speech")
    model = C.combine(C.exp(Embedding(2)(words), name="tags"), C.exp(S.slice(speech, 1, 0), name="rest"))
    runtime = session(exported(model, tmp_path))
    assert signature(runtime.get_inputs()) == {
        "words": ["Sequence", "batch", 5],
        "speech": ["Sequence_speech", "batch", "speech_size2", 2],
        "words_lengths": ["batch"],
        "speech_lengths": ["batch"],
    }
    assert [x.name for x in runtime.get_outputs()] == ["tags", "rest", "rest_lengths"]
    feed = {"words": np.zeros((3, 2, 5), np.float32), "speech": np.zeros((4, 2, 6, 2), np.float32)}
    tags, rest, lengths = runtime.run(None, {**feed, "words_lengths": [1, 3], "speech_lengths": [3, 1]})
    assert tags[..., 0].T.tolist() == [[1, 0, 0], [1, 1, 1]]
    assert (rest[..., 0, 0].T.tolist(), lengths.tolist()) == ([[1, 1], [0, 0]], [2, 0])


def test_cntks_form_has_a_batch_of_one_unless_it_works_on_images(tmp_path):
    words, image = S.input_variable(5, name="words"), C.input_variable((1, 4, 4), name="image")
    tagger, pooled = Recurrence(GRU(2))(words), C.pooling(image, C.MAX_POOLING, (2, 2))
    assert signature(session(exported(tagger, tmp_path, False)).get_inputs()) == {"words": ["Sequence", 1, 5]}
    assert signature(session(exported(pooled, tmp_path, False)).get_inputs()) == {"image": ["batch", 1, 4, 4]}
