"""What the compiler promises of a hand-written cell, read from the schedule that users see."""

import re

import numpy as np
import pytest

import plait as P
from plait._src.model.graph.explaining import explain
from support.cells import tagger


def loops(text):
    return [(match[1], match[2]) for match in re.finditer(r"^loop (\w+) over .*\n((?:  .*\n)+)", text, re.MULTILINE)]


def buffers(text, pattern):
    return re.findall(rf"^  v\d+: {pattern}$", text, re.MULTILINE)


@pytest.mark.parametrize("joined", [False, True])
def test_only_the_recurrent_product_is_inside_each_loop(joined):
    found = loops(explain(tagger(joined=joined)[2], gradient=True))
    assert [direction for direction, _ in found] == ["forwards", "backwards"]
    assert [re.findall(r"multiply\w*\(.*\) (\d+ x \d+)", body) for _, body in found] == [["24 x 96"], ["96 x 24"]]
    assert [body.count("kernel") for _, body in found] == [2, 1]


def test_the_bias_is_added_outside_the_loop_by_the_input_product():
    assert re.search(r"^v\d+ = multiply\(in\d, packed\d, in\d\) 5 x 96", explain(tagger()[2]), re.MULTILINE)


def test_without_gradients_a_loop_keeps_only_a_few_steps():
    text = explain(tagger()[2])
    assert len(buffers(text, r"f32\[\w+\]\(24\)")) == 1
    assert len(buffers(text, r"f32\[\w+\]\(24\), 2 steps")) == 1
    assert len(buffers(text, r"f32\[\w+\]\(96\), one step")) == 1


def test_every_task_names_a_line_of_the_user():
    tasks = [line for line in explain(tagger()[2], gradient=True).splitlines() if "  # " in line]
    assert len(tasks) > 10
    assert all(re.search(r"# cells\.py:\d+", line) for line in tasks), tasks


def test_separate_gate_products_are_merged():
    x = P.sequence.input_variable(8)
    slot = P.placeholder(8, x.dynamic_axes)
    before = P.sequence.past_value(slot)
    gate, candidate = (x + before @ P.parameter((8, 8)) for _ in range(2))
    h = P.sigmoid(gate) * P.tanh(candidate)
    found = loops(explain(h.replace_placeholders({slot: h}), gradient=True))
    assert [re.findall(r"multiply\w*\(.*\) (\d+ x \d+)", body) for _, body in found] == [["8 x 16"], ["16 x 8"]]


def test_attention_stores_nothing_as_large_as_source_times_target_times_width():
    source, target = (P.sequence.input_variable(16, sequence_axis=P.Axis(name)) for name in ("source", "target"))
    keys = P.sequence.unpack(source @ P.parameter((16, 16)), 0, no_mask_output=True)
    slot = P.placeholder(16, target.dynamic_axes)
    focus = P.softmax(P.tanh(keys + P.sequence.past_value(slot)) @ P.parameter((16, 1)), axis=0)
    h = target + P.reshape(P.reduce_sum(focus * keys, axis=0), 16)
    text = explain(h.replace_placeholders({slot: h}), gradient=True)
    assert buffers(text, r"f32\[target\]\(longest\(source\), 1\)")
    assert not buffers(text, r"f32\[target\]\(longest\(source\), 16\)")


@pytest.mark.parametrize(
    "rearrange",
    [
        P.sequence.past_value,
        lambda words: P.sequence.past_value(words, np.eye(50, dtype=np.float32)[7]),
        lambda words: P.sequence.unpack(words, 0, no_mask_output=True),
        lambda words: 0.5 * P.sequence.reduce_sum(words) - P.sequence.last(words),
    ],
    ids=["delayed", "delayed after a start token", "unpacked", "summed"],
)
def test_a_sparse_input_is_not_densified_for_a_product(rearrange, monkeypatch):
    words, rng = P.sequence.input_variable(50, is_sparse=True), np.random.default_rng(0)
    embedded = rearrange(words) @ P.parameter(init=rng.normal(size=(50, 4)).astype(np.float32))
    text, data = explain(embedded, gradient=True), P.Value.one_hot([[3, 49, 0], [8, 8, 1]], 50)
    optimized = embedded.eval(data)
    monkeypatch.setenv("PLAIT_DISABLE", "all")
    np.testing.assert_allclose(optimized, embedded.clone("share").eval(data), atol=1e-6)
    assert "multiply_transposed(in0" in text
    assert "expand" not in text


def test_sparse_labels_do_not_multiply_the_products_of_the_output_layer():
    x, labels = P.input_variable(8, needs_gradient=True), P.input_variable(9, is_sparse=True)
    scores = P.tanh(x @ P.parameter((8, 8))) @ P.parameter((8, 9))
    assert explain(P.cross_entropy_with_softmax(scores, labels), gradient=True).count("9 x 8") == 1


@pytest.mark.parametrize("by_outputs", [False, True])
def test_a_narrow_product_of_a_window_is_taken_before_the_frames_are_joined(by_outputs, backend):
    rng, x = np.random.default_rng(0), P.sequence.input_variable(20)
    weights = rng.integers(-3, 4, (60, 4)).astype("f")
    window = P.splice(P.sequence.past_value(x, time_step=2), x, P.sequence.future_value(x))
    model = window @ (
        P.transpose(P.parameter(init=weights.T.copy()), (1, 0)) if by_outputs else P.parameter(init=weights)
    )
    assert re.findall(r"multiply\(.*\) (\d+ x \d+)", explain(model)) == ["20 x 12"]
    sequences = [rng.integers(-3, 4, (n, 20)).astype("f") for n in (5, 1)]
    for got, frames in zip(model.eval(sequences), sequences, strict=True):
        padded = np.pad(frames, [(2, 1), (0, 0)])
        assert np.array_equal(got, np.hstack([padded[:-3], frames, padded[3:]]) @ weights)
