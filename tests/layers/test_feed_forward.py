import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy import signal, sparse

import plait as P
from plait import layers as L


def draw(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def run(layer, data):
    return layer(P.input_variable(data.shape[1:]))(data)


def close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("ranks", "summed"), [({}, 3), ({"map_rank": 1}, 2), ({"input_rank": 1}, 1), ({"input_rank": 2}, 2)], ids=str
)
def test_dense_takes_in_the_chosen_axes(ranks, summed):
    x, layer = draw(2, 3, 4, 5), L.Dense((6, 2), activation=P.tanh, init_bias=0.5, **ranks)
    close(run(layer, x), np.tanh(np.tensordot(x, layer.W.value, summed) + 0.5))


def test_dense_starts_from_an_array():
    weights, x = draw(3, 2), draw(4, 3)
    close(run(L.Dense(2, init=weights, bias=False), x), x @ weights)


@pytest.mark.parametrize(
    ("make", "shape", "fans"),
    [
        (lambda: L.Dense((10, 8)), (6, 5), 80 + 30),
        (lambda: L.Convolution2D(3, 20), (10, 4, 4), 9 * (10 + 20)),
        (lambda: L.ConvolutionTranspose2D(3, 20), (10, 4, 4), 9 * (10 + 20)),
    ],
)
def test_weights_start_within_the_glorot_bound(make, shape, fans):
    weights = make()(P.input_variable(shape)).W.value
    assert np.abs(weights).max() == pytest.approx(np.sqrt(6 / fans), rel=0.02)


def test_default_options_reach_layers_and_arguments_win():
    with L.default_options(activation=P.relu, init=-1, dtype=np.float64):
        defaulted, explicit = L.Dense(1), L.Dense(1, activation=None)
    with P.default_options_for(L.Activation, activation=P.negate):
        negating, untouched = L.Activation(), L.Dense(1, init=1)
    x, ones = P.input_variable(2, np.float64), np.ones((1, 2))
    assert (defaulted(x)(ones).item(), explicit(x)(ones).item()) == (0, -2)
    assert run(untouched >> negating, ones.astype("f")).item() == -2


def test_embedding_looks_up_sparse_rows():
    words, table = P.input_variable(5, is_sparse=True), draw(5, 3)
    ids = sparse.csr_matrix(np.eye(5, dtype="f")[[4, 0]])
    learned, fixed, matrices = L.Embedding(3, init=table), L.Embedding(weights=table), L.Embedding((2, 3))
    close(learned(words).eval({words: ids}), table[[4, 0]])
    close(fixed(words).eval({words: ids}), table[[4, 0]])
    close(matrices(words).eval({words: ids}), matrices.E.value[[4, 0]])
    assert (len(learned.parameters), len(fixed.parameters)) == (1, 0)


@pytest.mark.parametrize("rate", [{"dropout_rate": 0.75}, {"keep_prob": 0.25}])
def test_dropout_acts_only_in_training(rate):
    x, ones = P.input_variable(4000, needs_gradient=True), np.ones((1, 4000), "f")
    y = L.Dropout(seed=1, **rate)(x)
    trained = y.forward({x: ones}, keep_for_backward=y.outputs)[1][y.output]
    assert set(trained.flat) == {0, 4}
    assert trained.mean() == pytest.approx(1, abs=0.1)
    close(y(ones), ones)


def test_layer_normalization_adds_epsilon_outside_the_root():
    x = draw(2, 3, 4)
    mean, deviation = x.mean((1, 2), keepdims=True), x.std((1, 2), keepdims=True)
    close(run(L.LayerNormalization(2, 3, epsilon=0.5), x), (x - mean) / (deviation + 0.5) * 2 + 3)


@pytest.mark.parametrize(("map_rank", "axes"), [(None, 0), (1, (0, 2))])
def test_batch_normalization_standardises_and_remembers(map_rank, axes):
    x, data = P.input_variable((3, 4)), draw(8, 3, 4)
    y = L.BatchNormalization(map_rank, init_scale=2)(x)
    trained = y.forward({x: data}, keep_for_backward=y.outputs)[1][y.output]
    close(trained, 2 * (data - data.mean(axes, keepdims=True)) / np.sqrt(data.var(axes, keepdims=True) + 1e-5))
    close(y.aggregate_mean.value, data.mean(axes).ravel())


def test_stabilizer_starts_as_the_identity():
    layer, x = L.Stabilizer(), draw(2, 3)
    close(run(layer, x), x)
    layer.alpha.value = 0
    close(run(layer, x), x * np.log(2) / 4)
    assert L.Stabilizer(enable_self_stabilization=False) is L.identity


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions_match_scipy(rank):
    x = draw(1, 2, *[5] * rank)
    layer = [L.Convolution1D, L.Convolution2D, L.Convolution3D][rank - 1](3, 4, pad=True, init_bias=1)
    y = run(layer, x)
    close(y[0], [1 + sum(signal.correlate(x[0, c], w[c], "same") for c in range(2)) for w in layer.W.value])


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_transposed_convolutions_match_scipy(rank):
    x = draw(1, 2, *[3] * rank)
    layer = [L.ConvolutionTranspose1D, L.ConvolutionTranspose2D, L.ConvolutionTranspose3D][rank - 1](2, 4)
    y = run(layer, x)
    close(y[0], [sum(signal.convolve(x[0, c], layer.W.value[c, f]) for c in range(2)) for f in range(4)])


def test_transposed_convolution_takes_an_output_shape():
    layer = L.ConvolutionTranspose((3, 3), 2, pad=True, strides=2, output_shape=(8, 8), reduction_rank=0)
    assert layer(P.input_variable((4, 4))).shape == (2, 8, 8)


def test_convolution_without_channels_with_dilation_and_stride():
    x, taps = draw(1, 9), np.array([4, 2, 1], "f")
    layer = L.Convolution(3, init=taps, reduction_rank=0, dilation=2, strides=2, bias=False)
    close(run(layer, x), sliding_window_view(x, 5, 1)[:, ::2, ::2] @ taps)


def test_grouped_convolution_keeps_groups_apart():
    x, layer = draw(1, 4, 3, 3), L.Convolution2D(1, 2, groups=2, init=1)
    close(run(layer, x), x.reshape(1, 2, 2, 3, 3).sum(2))


@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize("dilation", [1, 2])
@pytest.mark.parametrize(
    "make", [L.SequentialConvolution, lambda *a, **k: L.Convolution(*a, sequential=True, **k)], ids=["new", "old"]
)
def test_convolution_along_a_sequence(make, dilation, pad):
    layer, batch = make(3, 4, pad=pad, dilation=dilation), [draw(7, 2), draw(5, 2)]
    for got, x in zip(layer(P.sequence.input_variable(2))(batch), batch, strict=True):
        windows = sliding_window_view(np.pad(x, [(dilation * pad,) * 2, (0, 0)]), 2 * dilation + 1, 0)
        close(got, np.einsum("tck,fck->tf", windows[..., ::dilation], layer.W.value))


def test_pooling():
    x = draw(2, 3, 4, 6)
    tiles = x.reshape(2, 3, 2, 2, 3, 2)
    close(run(L.MaxPooling((2, 2), 2), x), tiles.max((3, 5)))
    close(run(L.AveragePooling((2, 2), 2), x), tiles.mean((3, 5)))
    close(run(L.GlobalMaxPooling(), x), x.max((2, 3), keepdims=True))
    close(run(L.GlobalAveragePooling(), x), x.mean((2, 3), keepdims=True))
    restore = L.Function(lambda image: L.MaxUnpooling((2, 2), 2)(L.MaxPooling((2, 2), 2)(image), image))
    close(run(restore, x), np.where(tiles == tiles.max((3, 5), keepdims=True), tiles, 0).reshape(x.shape))


def test_sequential_flattens_lists_and_runs_tuples_side_by_side():
    x = draw(2, 3)
    model = L.Sequential([[P.abs, L.Label("size")], (P.sqrt, L.identity, [P.negate, P.exp]), P.splice], name="all")
    close(run(model, x), np.hstack([np.sqrt(abs(x)), abs(x), np.exp(-abs(x))]))
    applied = model(P.input_variable(3))
    assert (applied.name, applied.size.shape) == ("all", (3,))


def test_for_makes_new_layers():
    assert run(L.For(range(1, 4), lambda i: L.Dense(1, init=i)), np.ones((1, 1), "f")).item() == 6
    assert len(L.For(range(3), lambda: L.Dense(2)).parameters) == 6


def test_skip_connections():
    x = draw(2, 3)
    close(run(L.ResNetBlock(P.tanh), x), x + np.tanh(x))
    close(run(L.SequentialClique([P.tanh, P.sin, P.exp]), x), np.exp((y := x + np.tanh(x)) + np.sin(y)))


def test_types_declare_inputs():
    words = P.Axis("words")

    @L.Function
    @L.Signature(L.SequenceOver[words][L.SparseTensor[3]], scale=L.Tensor[1])
    def scaled(x, scale):
        return P.times(x, np.eye(3, dtype="f")) * scale

    x, scale = scaled.arguments
    assert (x.shape, x.is_sparse, x.dynamic_axes[1], len(scale.dynamic_axes)) == ((3,), True, words, 1)
    frames = P.input_variable(**L.Sequence[L.Tensor[np.float64, 2, 3]])
    assert (frames.shape, frames.dtype, frames.has_sequence_axis()) == ((2, 3), np.float64, True)
    assert "dtype" not in L.Tensor[2]
    assert (L.ParameterTensor[2].dynamic_axes, str(L.Sequence[L.tensor])) == ([], "Sequence[tensor]")


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: L.Dense(3, activation="relu"), "plait.relu"),
        (lambda: L.Dense(3, init=P.he_normal), r"init=he_normal\(\)"),
        (lambda: L.Dense(units=3), "Its arguments are shape, activation"),
        (lambda: L.Dense(3, input_rank=1, map_rank=1), "not both"),
        (lambda: L.Embedding(3, weights=[[1]]), "neither shape nor init"),
        (lambda: L.Dropout(), "exactly one"),
        (lambda: L.Convolution2D((3, 5, 5), 8), "Leave the channels out"),
        (lambda: L.Convolution((5, 5), 8, strides=(1, 2, 2)), "one for each axis"),
        (lambda: L.Convolution((5, 5), 8, sharing=False), "sharing"),
        (lambda: L.Sequential(L.Dense(3), L.Dense(2)), "one list"),
        (lambda: L.Sequential([L.Dense(3), L.BatchNormalization]), "layer 2 .* BatchNormalization itself"),
        (lambda: L.Sequential([L.Dense(3), L.LSTM(2)]), r"Recurrence\(LSTM"),
        (lambda: L.For(range(2), L.Dense(3)), "lambda"),
        (lambda: L.Sequence[L.Sequence[L.Tensor[2]]], "one sequence axis"),
        (lambda: L.Signature(L.Tensor[2])(lambda x, y: x), "does not fit"),
    ],
)
def test_misuse_is_explained(mistake, words):
    with pytest.raises(P.PlaitError, match=words):
        mistake()


def test_layers_also_offer_the_names_that_scripts_take_from_there():
    with L.default_options(init=L.glorot_uniform(seed=3), activation=L.softplus):
        model = L.Dense(2)(P.input_variable(3))
    x = np.ones((1, 3), "f")
    assert_allclose(model.W.value, P.parameter((3, 2), P.glorot_uniform(seed=3)).value)
    assert_allclose(model.eval(x), np.logaddexp(0, x @ model.W.value), rtol=1e-5)
    assert (L.Record, L.reshape, L.reduce_mean) == (P.Record, P.reshape, P.reduce_mean)
