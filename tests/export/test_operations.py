"""Every operation in ONNX Runtime."""

import itertools

import numpy as np
import pytest
from export.agreement import RUNS_FLOAT64, Runner, assert_agrees, exported, operators, random_data, session
from operations import images, sequences, tensors

import plait as C
from plait._src.model.ops.library import call

CASES = {**tensors.CASES, **sequences.CASES, **images.CASES}
REFUSED = {"assign": "assign"}
DRAWN = {"nce_loss", "random_sample"}


@pytest.mark.parametrize("name", [name for name in CASES if name not in {*REFUSED, *DRAWN}])
def test_the_table_of_operations(name, tmp_path):
    case = CASES[name]
    variants = [(np.float64, False), (np.float32, False), (np.float32, case.free)]
    if name.startswith("random."):
        variants = variants[:1]
    if not RUNS_FLOAT64:
        variants = variants[1:]
    if not variants:
        pytest.skip("needs a later ONNX Runtime")
    for dtype, free in dict.fromkeys(variants):
        inputs = [C.input_variable(x.shape, dtype, dynamic_axes=x.dynamic_axes) for x in case.variables(free)]
        model = case.build(*inputs)
        data = {
            x: [np.asarray(each, dtype) for each in value] if x.has_sequence_axis() else np.asarray(value, dtype)
            for x, value in zip(inputs, case.data(np.random.default_rng(0)), strict=True)
            if x in model.arguments
        }
        assert_agrees(model, tmp_path, data)


@pytest.mark.parametrize("name", REFUSED)
def test_what_onnx_lacks_is_named_and_leaves_no_file(name, tmp_path):
    model = CASES[name].build(*CASES[name].variables())
    with pytest.raises(C.UnsupportedError, match=f"cannot export {REFUSED[name]}.* to ONNX"):
        exported(model, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("duplicates", [True, False])
def test_classes_are_drawn_in_proportion_to_their_weights(duplicates, tmp_path):
    chances = np.float32([0.1, 0, 0.6, 0.3])
    runtime = session(exported(C.random_sample(C.constant(chances * 7), 2, duplicates), tmp_path))
    draws = np.array([runtime.run(None, {})[0] for _ in range(4000)])
    after = [sum(p * q / (1 - p) for m, p in enumerate(chances) if m != n) for n, q in enumerate(chances)]
    np.testing.assert_allclose(draws.mean(0), [chances, chances if duplicates else after], atol=0.05)
    assert not draws[..., 1].any()
    assert draws.sum(1).max() == (2 if duplicates else 1)


@pytest.mark.parametrize(("draws", "duplicates"), [(3, True), (1, False), (2, False), (4, False)])
def test_inclusion_frequencies(draws, duplicates, tmp_path):
    x = C.input_variable(5, dynamic_axes=[])
    model = C.random_sample_inclusion_frequency(x, draws, duplicates)
    assert_agrees(model, tmp_path, {x: np.float32([1, 0, 600, 3, 0.01])})


@pytest.mark.parametrize("dtype", [np.float32, np.float64] if RUNS_FLOAT64 else [np.float32])
def test_a_sampled_criterion_runs(dtype, tmp_path):
    weights, biases = (C.input_variable(shape, dtype, dynamic_axes=[]) for shape in [(3, 2), (3, 1)])
    label, chances = C.one_hot(C.constant(2, dtype=dtype), 3), np.array([0.25, 0.5, 0.25], dtype)
    model = C.nce_loss(weights, biases, C.input_variable(2, dtype), label, chances, 3, False)
    (loss,) = Runner(exported(model, tmp_path), model)(random_data(model))
    assert np.isfinite(loss).all()


@pytest.mark.parametrize(("lengths", "dynamic"), [((2, 5, 1, 5, 2), True), ((1, 1, 1), True), ((4,), False)])
def test_negative_samples_from_other_sequences(lengths, dynamic, tmp_path):
    x, y = C.sequence.input_variable(3), C.sequence.input_variable(3)
    model = C.cosine_distance_with_negative_samples(x, y, 2, 3)
    assert_agrees(model, tmp_path, random_data(model, lengths), dynamic)


def weights(*shape):
    return C.parameter(shape, np.random.default_rng(1).normal(size=shape).astype(np.float32))


WINDOWS = list(itertools.product([(2, 3), (3, 1), (4, 4)], [(1, 1), (2, 3)], [False, True], [(7, 8), (-3, -3)]))


@pytest.mark.parametrize(("window", "strides", "pad", "size"), WINDOWS)
def test_sliding_windows_are_onnx_operators(window, strides, pad, size, tmp_path):
    x, padding = C.input_variable((4, *size)), [False, pad, pad]
    model = C.combine(
        C.convolution(weights(6, 2, *window), x, (4, *strides), auto_padding=padding, groups=2),
        C.convolution(weights(3, 4, *window), x, (4, *strides), auto_padding=padding, dilation=(1, 2, 1)),
        C.convolution(weights(3, 2, *window), x, (1, *strides), auto_padding=[pad]),
        C.convolution_transpose(weights(4, 3, *window), x, strides, auto_padding=padding),
        *(
            C.pooling(x, kind, window, strides, [pad], ceil_out_dim=ceil, include_pad=include)
            for kind, include in [(C.MAX_POOLING, False), (C.AVG_POOLING, False), (C.AVG_POOLING, True)]
            for ceil in (False, True)
        ),
    )
    for free in (9, 10) if size[0] < 0 else (0,):
        path = assert_agrees(model, tmp_path, random_data(model, free=free), tolerance=1e-4)
    assert {"Conv", "ConvTranspose", "MaxPool", "AveragePool"} <= set(operators(path))


def test_a_classifier_reads_as_its_layers(tmp_path):
    layers = [
        C.layers.Convolution2D(3, 4, pad=True, bias=False),
        C.layers.BatchNormalization(map_rank=1),
        C.relu,
        C.layers.MaxPooling((2, 2), strides=2),
        C.layers.Dropout(0.5),
        C.layers.Dense(5, activation=C.softmax),
    ]
    path = assert_agrees(C.layers.Sequential(layers)(C.input_variable((3, 8, 8))), tmp_path)
    computing = [name for name in operators(path) if name not in ("Reshape", "Identity")]
    assert computing == ["Conv", "BatchNormalization", "Relu", "MaxPool", "MatMul", "Add", "Softmax"]


def test_images_may_be_frames(tmp_path):
    x = C.sequence.input_variable((2, 5, 5))
    step = C.layers.Convolution2D(3, 2, pad=True, activation=C.tanh)
    assert_agrees(C.layers.MaxPooling((2, 2))(C.layers.Recurrence(lambda h, x: step(h + x))(x)), tmp_path)


def test_edge_values_are_cntks(tmp_path):
    x = C.input_variable(4)
    model = C.combine(C.log(x), C.sqrt(x), C.reciprocal(x), 3 / x, C.argmax(x), C.hardmax(x))
    assert_agrees(model, tmp_path, {x: np.array([[0, -1, 4, 4]], np.float32)})


def test_ids_keep_their_type_and_their_padding_is_not_read(tmp_path):
    ids = C.sequence.input_variable((), np.int64)
    states = C.layers.Recurrence(lambda h, i: C.gather(h + weights(5), i), initial_state=0)(ids)
    model = C.combine(C.gather(weights(5, 3), ids), states, ids * 2**55 + 1)
    path = assert_agrees(model, tmp_path, {ids: [np.array([4, 0, 2]), np.array([1])]})
    assert [x.type for x in session(path).get_inputs()] == ["tensor(int64)"] * 2


@pytest.mark.parametrize(
    ("function", "options", "name"), [("erf", {}, "Erf"), ("gelu", {}, "Gelu"), ("gelu", {"approximate": True}, "Gelu")]
)
def test_the_error_function_is_onnxs_own(function, options, name, tmp_path):
    model = call(function, C.input_variable(50), **options)
    assert operators(assert_agrees(model, tmp_path)) == [name, "Identity"]


def test_random_numbers_come_from_the_runtime(tmp_path):
    x = C.input_variable(20_000)
    run = session(exported(C.random.normal_like(x, mean=1, scale=2), tmp_path)).run
    first, second = (run(None, {"input": np.zeros((2, 20_000), np.float32)})[0] for _ in range(2))
    np.testing.assert_allclose([first.mean(), first.std()], [1, 2], atol=0.05)
    assert np.abs(np.corrcoef([*first, *second]) - np.eye(4)).max() < 0.05


@pytest.mark.parametrize("squash", [False, True])
@pytest.mark.parametrize("penalties", [(1, 1, 1), (3, 1, 1), (1, 2, 0)])
def test_edit_distance_at_ragged_lengths(squash, penalties, tmp_path):
    a, b = (C.sequence.input_variable(4, sequence_axis=C.Axis(name)) for name in "ab")
    model = C.edit_distance_error(a, b, *penalties, squash, [1])
    data = {a: random_data(model, (9, 1, 0, 12))[a], b: random_data(model, (4, 7, 3, 12))[b]}
    assert_agrees(model, tmp_path, data)
