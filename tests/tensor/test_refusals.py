"""Mistakes are reported in the user's terms, at the user's line."""

import numpy as np
import pytest

import plait as C

x, v, one = C.input_variable((2, 3)), C.input_variable(3), C.input_variable(1)
frames, BATCH = C.sequence.input_variable(3), C.Axis.default_batch_axis()


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda: C.times(10, v), C.ShapeError, r"write 10 \* x"),
        (lambda: C.times(v, C.parameter((5, 3))), C.ShapeError, "use times_transpose"),
        (lambda: C.times(C.input_variable((2, 3), is_sparse=True), np.ones((2, 3, 4))), C.ShapeError, "sparse"),
        (lambda: C.times(v, v, 1, -2), C.AxisError, "neither operand"),
        (lambda: C.times_transpose(v, C.parameter((3, 5))), C.ShapeError, r"\(3,\) by the transpose of shape \(3, 5\)"),
        (lambda: C.reshape(x, 7), C.ShapeError, "6 elements"),
        (lambda: C.reshape(x, (-1, -1)), C.ShapeError, "one size"),
        (lambda: C.squeeze(x, 1), C.ShapeError, "3 elements"),
        (lambda: C.transpose(x, 1), C.ArgumentError, "swapaxes"),
        (lambda: C.transpose(x, (0, 0)), C.ArgumentError, "once"),
        (lambda: C.slice(v, 0, 2, 5), C.ShapeError, "2 to 5 from axis 0, which has 3"),
        (lambda: C.slice(frames, frames.dynamic_axes[1], 0, 1), C.AxisError, "sequence"),
        (lambda: v[0.5], IndexError, "whole number"),
        (lambda: C.splice([v, v]), C.ArgumentError, r"splice\(\*inputs\)"),
        (lambda: C.splice(x, C.input_variable(4), axis=0), C.ShapeError, r"\(2, 3\) and \(4,\)"),
        (lambda: C.pad(x, [(1, 1)]), C.ShapeError, "1 axes"),
        (lambda: C.pad(v, [(3, 0)], C.REFLECT_PAD), C.ShapeError, "mirror 3"),
        (lambda: C.reduce_sum(v, 1), C.ShapeError, "axis 1"),
        (lambda: C.reduce_sum(frames, BATCH), C.AxisError, "lengths may differ"),
        (lambda: C.reduce_sum(frames, frames.dynamic_axes[1]), C.AxisError, "sequence.reduce_sum"),
        (lambda: C.argmax(v, BATCH), C.AxisError, "static axis"),
        (lambda: C.top_k(v, 4), C.ShapeError, "4 elements"),
        (lambda: C.eye_like(x), C.ShapeError, "matrix"),
        (lambda: C.assign(v, v), C.GraphError, "parameter or a constant"),
        (lambda: C.assign(C.parameter(3), v), C.AxisError, "Reduce over the batch"),
        (lambda: C.cast(v, np.float16), C.UnsupportedError, "float16"),
        (lambda: C.softsign(v, 2), C.UnsupportedError, "steepness"),
        (lambda: C.dropout(v, 1), C.ArgumentError, "below 1"),
        (lambda: C.random.uniform(3, low=2), C.ArgumentError, "low below high"),
        (lambda: C.random.normal((-1, 2)), C.ShapeError, "normal_like"),
        (lambda: C.random_sample([1, 2], 3, False), C.ShapeError, "3 different classes out of 2"),
        (lambda: C.cross_entropy_with_softmax(one, one), C.ShapeError, "1 output"),
        (lambda: C.cross_entropy_with_softmax(v, one), C.ShapeError, "one_hot"),
        (lambda: C.classification_error(v, C.input_variable(5)), C.ShapeError, "3 classes, but targets for 5"),
        (lambda: C.binary_cross_entropy(v, frames), C.AxisError, "binary_cross_entropy cannot compare"),
        (lambda: C.cosine_distance(x, v), C.ShapeError, "6 elements with 3"),
        (lambda: C.nce_loss(C.parameter((4, 3)), C.parameter(4), v, v, np.ones(4)), C.ShapeError, r"biases \(4, 1\)"),
        (lambda: C.lattice_sequence_with_softmax(*[v] * 4, *"abcd"), C.UnsupportedError, "lattices"),
    ],
)
def test_refused_when_written(mistake, kind, words):
    with pytest.raises(kind, match=words):
        mistake()


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda ids: C.one_hot(ids, 50), "id {}, but there are only 50 classes"),
        (lambda ids: C.gather(np.zeros(50), ids), "index {}, but there are only 50 entries"),
        (lambda ids: C.gather(ids * np.zeros(50), ids), "index {}, but there are only 50 entries"),
    ],
)
@pytest.mark.parametrize("bad", [50, -1, float("nan")])
def test_an_id_out_of_range_names_its_line(backend, build, words, bad):
    with pytest.raises(C.DataError, match=words.format(bad)) as caught:
        build(one).eval({one: np.array([[4], [bad]], "f")})
    assert f"test_refusals.py:{build.__code__.co_firstlineno}" in str(caught.value)


def test_a_negative_weight_cannot_be_sampled():
    with pytest.raises(C.DataError, match="class 1 cannot be sampled with the weight -2"):
        C.random_sample([1, -2], 1, True).eval()
