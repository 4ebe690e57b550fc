"""The built-in operations and the layers, against NumPy. Arrays are in Python's order, with the steps first."""

import itertools

import numpy as np
import pytest
from scipy.signal import correlate
from scipy.special import expit, log_softmax, logsumexp, softmax

from plait._src.cntk.brainscript.config import ConfigError
from plait._src.engine.ir.types import FLOAT64
from support.scripts import evaluate, network_of, randomize, value

rng = np.random.default_rng(0)
X, V, W = rng.normal(size=(5, 2, 3)), rng.normal(size=(5, 3)), rng.normal(size=(5, 3))
Y, FLAG, IMAGE = np.eye(3)[[0, 2, 1, 1, 0]], np.array([[1.0], [0], [0], [1], [1]]), rng.normal(size=(2, 2, 4, 6))
INPUTS = "x = Input (3:2) ; v = Input (3) ; w = Input (3) ; y = Input (3) ; flag = Input (1) ; image = Input (6:4:2)\n"
DATA = {"x": X, "v": V, "w": W, "y": Y, "flag": FLAG, "image": IMAGE}
M = np.array([[1.0, 2, 3], [4, 5, 6]])
MATRIX = "ConstantFromString ('1 2 3\n4 5 6')"


def build(text):
    network = network_of(INPUTS + "r = " + text, dtype=FLOAT64)
    randomize(network)
    return network, evaluate(network, "r", **DATA)


def column(values):
    return np.reshape(values, (-1, 1))


def delayed(x, fill, steps=1):
    return np.concatenate([np.full_like(x[:steps], fill), x[:-steps]])


def pooled(reduce):
    return reduce(IMAGE.reshape(2, 2, 2, 2, 2, 3), axis=(3, 5))


VALUES = {
    "x + v": X + V[:, None],
    "2 * v .* w / 4 - 1 / w": V * W / 2 - 1 / W,
    "-Abs (v) ** 2": V**2,
    "if v > w && !(v > 1) || flag then v else 7": np.where((V > W) & (V <= 1) | (FLAG > 0), V, 7),
    "Clip (-0.5, 0.5, v)": V.clip(-0.5, 0.5),
    "CNTK2.Clip (v, -0.5, 0.5)": V.clip(-0.5, 0.5),
    "Round (Exp (v)) + Cos (v) + ReLU (v)": np.floor(np.exp(V) + 0.5) + np.cos(V) + V.clip(0),
    "Log (flag) + Reciprocal (flag)": np.where(FLAG, 1, -85.1),
    "Scale (v, Constant (0.1))": V[:, None] * 0.1,
    f"{MATRIX} * v": V @ M.T,
    f"{MATRIX} * x": X @ M.T,
    f"TransposeTimes ({MATRIX}, RowSlice (1, 2, v))": V[:, 1:] @ M,
    "TransposeTimes (v, w)": column((V * W).sum(1)),
    "Transpose (x) * v": np.einsum("tij,tj->ti", X, V),
    "ConstantFromString ('1 2 3 4 5 6') * x": X.reshape(5, 6) @ column(np.arange(1, 7)),
    "Times (x, RowSlice (0, 2, v), outputRank = 1)": np.einsum("tij,ti->tj", X, V[:, :2]),
    "v * BS.Constants.OnesTensor (1:1)": V[:, None],
    "KhatriRaoProduct (v, w)": np.einsum("ti,tj->tji", V, W).reshape(5, 9),
    f"LookupTable ({MATRIX}, RowStack (y : v))": np.hstack([Y @ M.T, V @ M.T]),
    f"GatherPacked (flag * 2, {MATRIX})": M.T[2 * FLAG.ravel().astype(int)],
    "Softmax (x)": softmax(X, (1, 2)),
    "Softmax (x, axis = 2)": softmax(X, 1),
    "LogSoftmax (x)": log_softmax(X, (1, 2)),
    "Hardmax (v)": np.eye(3)[V.argmax(1)],
    "ReduceLogSum (x)": column(logsumexp(X, (1, 2))),
    "ReduceMean (x, axis = 1) + ReduceMax (x, axis = 3)": X.mean(2, keepdims=True)[:, None] + X[:, None],
    "SumElements (x) + MatrixL1Reg (v) + MatrixL2Reg (w)": [X.sum() + abs(V).sum() + np.linalg.norm(W)],
    "Slice (-1, 0, x, axis = 2)": X[:, 1:],
    "Splice (v : w, axis = 2)": np.stack([V, W], 1),
    "RowRepeat (v, 2)": np.hstack([V, V]),
    "SplitDimension (image, 1, 2)": IMAGE.reshape(2, 2, 4, 2, 3),
    "FlattenDimensions (image, 2, 2)": IMAGE.reshape(2, 8, 6),
    "ReshapeDimension (v, 2, 1:1)": V.reshape(5, 1, 1, 3),
    "NewReshape (x, 2:Inferred)": X.reshape(5, 3, 2),
    "Reshape (x, 6)": X.reshape(5, 6),
    "TransposeDimensions (x, 1, 3)": X[:, None].transpose(0, 3, 2, 1),
    "BS.Constants.Range (3) + v": V + np.arange(3),
    "{ axis = 2 ; n = new ComputationNode { operation = 'RowStack' ; inputs = v : w } }.n": np.stack([V, W], 1),
    "PastValue (3, v, timeStep = 2)": delayed(V, 0.1, 2),
    "DelayLayer {T = -1} (v)": delayed(V[::-1], 0)[::-1],
    "BS.Loop.Previous (v, initialState = BS.Sequences.Last (w))": np.vstack([W[-1:], V[:-1]]),
    "v + PastValue (0, r, defaultHiddenActivation = 0)": V.cumsum(0),
    "if BS.Loop.IsFirst (r) then v else BS.Loop.Previous (r)": V[[0] * 5],
    "BS.Loop.IsLast (v) + BS.Loop.Iteration (v)": column([1, 2, 3, 4, 6]),
    "BS.Loop.Count (v)": [5],
    "BS.Boolean.Toggle (flag)": column([1, 1, 1, 0, 1]),
    "BS.Sequences.FoldR (Plus, 1, v)": V.sum(0) + 1,
    "Slice (1, -1, v, axis = -1)": V[1:-1],
    "BS.Sequences.Gather (flag, v)": V[[0, 3, 4]],
    "GatherPacked (PackedIndex (v, Where (flag)), v)": V[[0, 3, 4]],
    "BS.Sequences.Scatter (flag, BS.Sequences.Gather (flag, v))": V * FLAG,
    "BS.Sequences.Scatter (BS.Loop.IsLast (v), BS.Sequences.First (w))": column([0, 0, 0, 0, 1]) * W[0],
    "BS.Sequences.BroadcastSequenceAs (v, BS.Sequences.Last (w))": W[[-1] * 5],
    "BS.Sequences.PastValueWindow (6, v).value": np.vstack([V[::-1], np.zeros(3)]),
    "BS.Sequences.PastValueWindow (6, v, axis = 3).valid": np.reshape([1, 1, 1, 1, 1, 0], (6, 1, 1)),
    "BS.Seq2Seq.GetTopNTensor (2, v)": np.eye(3)[(-V).argsort()[:, :2]][:, :, None],
    "CrossEntropyWithSoftmax (y, NewReshape (v, 1:1:3))": column(-(Y * log_softmax(V, 1)).sum(1)),
    "CrossEntropyWithSoftmax (y, x, axis = 1)": -(Y[:, None] * log_softmax(X, 2)).sum(2, keepdims=True),
    "CrossEntropy (y, Softmax (v))": column(-(Y * log_softmax(V, 1)).sum(1)),
    "ErrorPrediction (y, v)": column(V.argmax(1) != Y.argmax(1)),
    "ClassificationError (y, v, topN = 2)": column(V.argmin(1) == Y.argmax(1)),
    "ClassificationError (y, v * 0, topN = 2)": column(Y[:, 2]),
    "ClassificationError (y, x, axis = 1)": column((X.argmax(2) != column(Y.argmax(1))).mean(1)),
    "SquareError (v, w)": column(((V - W) ** 2).sum(1)),
    "Logistic (y, Sigmoid (v))": column(-np.log(np.where(Y, expit(V), expit(-V))).sum(1)),
    "CosDistance (v, w)": column((V * W).sum(1) / np.linalg.norm(V, axis=1) / np.linalg.norm(W, axis=1)),
    f"ClassBasedCrossEntropyWithSoftmax (Splice (2:1:1:3), RowSlice (0, 2, v), {MATRIX}, w)": column(
        -log_softmax((V[:, :2] @ M)[:, 1:], 1)[:, 1] - log_softmax(W, 1)[:, 1]
    ),
    "PerDimMeanVarDeNormalization (PerDimMeanVarNormalization (v, w, 2), w, 2)": V,
    "MaxPooling (image, 3, 2, 3, 2)": pooled(np.max),
    "AveragePoolingLayer {3:2, stride = 3:2} (image)": pooled(np.mean),
    "MaxUnpoolingLayer {3:2, stride = 3:2} (MaxPoolingLayer {3:2, stride = 3:2} (image), image)": np.where(
        pooled(np.max).repeat(2, 2).repeat(3, 3) == IMAGE, IMAGE, 0
    ),
    "Crop (image, MaxPooling (image, 3, 2, 3, 2), 1, 2)": IMAGE[:, :, 2:4, 1:3],
    "Parallel (Tanh : Negate, Splice) (v)": np.hstack([np.tanh(V), -V]),
    "MergeBinary (Tanh : Negate, Plus) (v, w)": np.tanh(V) - W,
    "LayerStack {3, i => x => x * 2 + i} (v)": V * 8 + 4,
}


@pytest.mark.parametrize("text", VALUES)
def test_values_and_shapes(text):
    np.testing.assert_allclose(build(text)[1], np.asarray(VALUES[text], float), rtol=1e-6, atol=1e-12, strict=True)


def squashed(tokens):
    return [token for token, _ in itertools.groupby(tokens)]


def test_ctc_sums_over_all_alignments():
    """The labels 0 0 1 1 0 mark the start of each token with a 2, and class 2 is the blank."""
    labels = np.eye(3)[[0, 0, 1, 1, 0]] * column([2, 1, 2, 1, 2])
    network = network_of(INPUTS + "r = ForwardBackward (LabelsToGraph (y), v, 2)", dtype=FLOAT64)
    paths = [x for x in itertools.product(range(3), repeat=5) if [n for n in squashed(x) if n != 2] == [0, 1, 0]]
    expected = -logsumexp(log_softmax(V, 1)[range(5), paths].sum(1))
    np.testing.assert_allclose(evaluate(network, "r", y=labels, v=V), expected)


@pytest.mark.parametrize(("guess", "edits"), [([3, 3, 3, 3, 3], 4), ([0, 3, 1, 1, 0], 1), ([0, 2, 1, 0, 0], 0)])
def test_edit_distance_is_per_token_of_the_labels(guess, edits):
    network = network_of(
        "y = Input (4) ; v = Input (4) ; r = EditDistanceError (y, v, squashInputs = true, tokensToIgnore = 3)"
    )
    assert evaluate(network, "r", y=np.eye(4)[[0, 2, 1, 1, 0]], v=np.eye(4)[guess]) == 5 * edits / 4


def test_ranking():
    gains, scores = np.array([3.0, 0, 1, 1, 7]), np.array([0.1, 0.5, 0.3, 0.9, 0.2])
    network = network_of(
        "g = Input (1) ; s = Input (1) ; q = Input (1) ; a = LambdaRank (g, s, q) ; b = NDCG1Eval (g, s, q)"
    )
    data, discounts = {"g": gains, "s": scores, "q": [0, 0, 0, 1, 1]}, 1 / np.log([2, 3, 4])
    ndcgs = [discounts @ [0, 1, 3] / (discounts @ [3, 1, 0]), discounts @ [1, 7, 0] / (discounts @ [7, 1, 0])]
    np.testing.assert_allclose(evaluate(network, "a", **data), 500 * (1 - np.mean(ndcgs)), rtol=1e-5)
    np.testing.assert_allclose(evaluate(network, "b", **data), 500 * (0 + 1 / 7) / 2, rtol=1e-5)


def test_weighted_logistic():
    losses, weights = -np.log(np.where(FLAG, expit(V[:, :1]), expit(-V[:, :1]))), np.exp(W[:, :1])
    result = build("WeightedLogistic (flag, Sigmoid (RowSlice (0, 1, v)), Exp (RowSlice (0, 1, w)))")[1]
    np.testing.assert_allclose(result, (weights * losses).sum() / weights.mean())


def test_negative_samples_come_from_the_rest_of_the_minibatch():
    a, b = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (V, W))
    expected = np.stack([(a * np.roll(b, -shift, 0)).sum(1) for shift in (0, 2, 3)], 1)
    np.testing.assert_allclose(build("CosDistanceWithNegativeSamples (v, w, 2, Constant (2))")[1], expected)


def test_sampling():
    weights = "ConstantFromString ('1\n0\n3')"
    np.testing.assert_allclose(build(f"CNTK2.GetInclusionFrequency ({weights}, 8, true)")[1], [2, 0, 6])
    counts = build(f"CNTK2.GetRandomSample ({weights}, 4000, true) * BS.Constants.OnesTensor (4000)")[1]
    assert counts.sum() == 4000 and counts[1] == 0 and abs(counts[0] - 1000) < 150


def test_dense_layers():
    network, result = build("DenseLayer {4, activation = Tanh} (x)")
    weights, bias = (value(network, f"r.arrayOfFunctions[0].{name}") for name in "Wb")
    np.testing.assert_allclose(result, np.tanh(np.tensordot(X, weights, 2) + bias))
    for option in ("inputRank = 1", "mapRank = 1"):
        network, result = build(f"LinearLayer {{4:5, bias = false, {option}}} (x)")
        np.testing.assert_allclose(result, np.tensordot(X, value(network, "r.W"), 1), strict=True)


def test_a_layer_shares_its_weights_and_two_layers_do_not():
    assert len(build("{ f = DenseLayer {3} ; z = f (f (v)) }.z")[0].function.parameters) == 2
    assert len(build("DenseLayer {3} (DenseLayer {3} (v))")[0].function.parameters) == 4


def test_normalizing_layers():
    network, result = build("LayerNormalizationLayer {} (v)")
    standard = (V - V.mean(1, keepdims=True)) / V.std(1, keepdims=True)
    np.testing.assert_allclose(result, standard * value(network, "r.gain") + value(network, "r.bias"))
    network = network_of(INPUTS + "r = StabilizerLayer {} (BS.Parameters.Stabilize (v))")
    np.testing.assert_allclose(evaluate(network, "r", v=V), V, rtol=1e-6)
    np.testing.assert_allclose([x.value[0] for x in network.function.parameters], [0.99537863] * 2, rtol=1e-5)
    network, result = build("BatchNormalizationLayer {spatialRank = 2, epsilon = 4} (image)")
    scale, bias = (value(network, name).reshape(2, 1, 1) for name in ("r.scale", "r.bias"))
    np.testing.assert_allclose(result, IMAGE / 2 * scale + bias)


def correlated(images, kernels, pad=0):
    images = np.pad(images, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    return np.array([[correlate(image, kernel, "valid")[0] for kernel in kernels] for image in images])


@pytest.mark.parametrize(
    "text",
    [
        "ConvolutionalLayer {5, 3:3, pad = true, bias = false} (image)",
        "{ W = Parameter (5, 18) ; c = Convolution (W, image, 3:3:2, mapDims = 5, stride = 1:1:2) }.c",
        "{ W = Parameter (5, 0) ; c = Convolution (W, image, 3, 3, 5, 1, 1, zeroPadding = true) }.c",
        "{ W = ParameterTensor {3:3:2:5} ; c = Convolution (W, image, 3:3, autoPadding = false, lowerPad = 1:1:0, "
        "upperPad = 1) }.c",
    ],
)
def test_spellings_of_a_convolution(text):
    network, result = build(text)
    np.testing.assert_allclose(result, correlated(IMAGE, value(network, "r.W").reshape(5, 2, 3, 3), 1), strict=True)


def test_convolution_of_several_images_and_with_a_stride():
    network, result = build("ConvolutionalLayer {5, 2:2, stride = 2} (Splice (image : -image, axis = 4))")
    expected = correlated(IMAGE, value(network, "r.W"))[:, :, ::2, ::2]
    np.testing.assert_allclose(result, np.stack([expected, -expected], 1) + value(network, "r.b"), strict=True)


@pytest.mark.parametrize("pad", [False, True])
def test_interleaved_images(pad):
    """In memory the channel runs fastest, and then the row. So does the row of a kernel, but its channel is last."""
    image = "NewReshape (image, 2:6:4)"
    options = f"zeroPadding = {str(pad).lower()}, imageLayout = 'legacy'"
    network, result = build(f"Convolution (Parameter (5, 12), {image}, 3, 2, 5, 2, 1, {options})")
    columns, kernels = IMAGE.reshape(2, 6, 4, 2), value(network, "r.weightNode").reshape(2, 3, 2, 5)
    padded = np.pad(columns, [(0, 0), (pad * 1, pad * 1), (pad * 1, 0), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 2), (1, 2))[:, ::2]
    assert result.shape == (2, 3 + pad, 2 + pad, 5)
    np.testing.assert_allclose(result.ravel(), np.einsum("nxycij,cijk->nxyk", windows, kernels).ravel())
    pools = build(f"MaxPooling ({image}, 3, 2, 3, 2, imageLayout = 'HWC')")[1]
    np.testing.assert_allclose(pools.ravel(), columns.reshape(2, 2, 3, 2, 2, 2).max((2, 4)).ravel())


def test_transposed_convolution():
    network, result = build("ConvolutionTransposeLayer {3, 2:2, 2, stride = 2, bias = false} (image)")
    expected = np.einsum("tcij,ckab->tkiajb", IMAGE, value(network, "r.W")).reshape(2, 3, 8, 12)
    np.testing.assert_allclose(result, expected, strict=True)
    np.testing.assert_allclose(build("BilinearUpsamplingLayer {2, 3, 2} (image)")[1][:, :, 1::2, 1::2], IMAGE)


@pytest.mark.parametrize("backwards", [False, True])
def test_lstm_layer(backwards):
    options = f"cellShape = 4, usePeepholes = true, goBackwards = {str(backwards).lower()}"
    network, result = build(f"RecurrentLSTMLayer {{2, {options}}} (v)")
    W, H, B, P = (value(network, f"r.lstm.{name}") for name in ("W", "H", "B", "Wmr"))
    peep_i, peep_f, peep_o = (value(network, f"r.lstm.C{gate}") for gate in "ifo")
    h, c = np.full(2, 0.1), np.full(4, 0.1)
    for t in range(5)[:: -1 if backwards else 1]:
        i, g, f, o = np.split(V[t] @ W + h @ H + B, 4)
        c = expit(f + peep_f * c) * c + expit(i + peep_i * c) * np.tanh(g)
        h = (expit(o + peep_o * c) * np.tanh(c)) @ P
        np.testing.assert_allclose(result[t], h)


def test_gru():
    network, result = build("BS.RNNs.RecurrentGRU (2, v).h")

    def drive(gate, x, h):
        parts = "PlusArgs[0].PlusArgs[0]", "PlusArgs[0].PlusArgs[1].TimesArgs[0]", "PlusArgs[1].TimesArgs[0]"
        b, W, H = (value(network, f"r.gruState._.{gate}.{part}") for part in parts)
        return x @ W + h @ H + b

    h = np.full(2, 0.1)
    for x, found in zip(V, result, strict=True):
        keep, reset = expit(drive("zt._", x, h)), expit(drive("rt._", x, h))
        h = keep * h + (1 - keep) * np.tanh(drive("ct.z", x, reset * h))
        np.testing.assert_allclose(found, h)


def test_lstmp_with_attention(backend):
    network, result = build("""{
        attend = BS.Seq2Seq.CreateAugmentWithFixedWindowAttentionHook (4, 7, w, { h = w ; dim = 3 },
                                                                       enableSelfStabilization = true)
        s = BS.RNNs.RecurrentLSTMP (2, cellDim = 5, v, augmentInputHook = attend, enableSelfStabilization = true)
    }.s.h""")

    def get(name):
        return value(network, f"r.{name}")

    def gain(name):
        (found,) = [x for x in network.function.parameters if x.name.startswith(f"r.{name}") and ".beta." in x.name]
        return np.log1p(np.exp(4 * found.value)) / 4

    def drive(name, x, a, h):
        def weights(sum):
            return get(f"{sum}.PlusArgs[1].TimesArgs[0]")

        fed, direct = f"{name}.PlusArgs[0]", f"{name}.PlusArgs[0].PlusArgs[0]"
        return get(f"{direct}.PlusArgs[0]") + x @ weights(direct) + a @ weights(fed) + h @ weights(name)

    def gate(name, x, a, h, c):
        peephole = get(f"s.lstmState._.{name}._.PlusArgs[1].ElementTimesArgs[0]")
        return expit(drive(f"s.lstmState._.{name}._.PlusArgs[0]", x, a, h) + peephole * c)

    h, c, window = np.full(2, 0.1), np.full(5, 0.1), "attend.projectedAttentionWindowBroadcast"
    for x, found in zip(V, result, strict=True):
        keys = gain(window) * W @ get(f"{window}.W")
        query = gain("s.auxInput.projectedH") * h @ get("s.auxInput.W")
        scores = gain("s.auxInput.u.") * np.tanh(keys + query) @ get("s.auxInput.v.h")
        a = gain("s.auxInput.weightedAttentionAverage") * (softmax(scores, 0) * W).sum(0)
        given, memory = (x, a, gain("s.lstmState._.dhs") * h), gain("s.lstmState._.dcs") * c
        candidate = np.tanh(drive("s.lstmState._.bit.ElementTimesArgs[1].z", *given))
        c = gate("ft", *given, memory) * c + gate("it", *given, memory) * candidate
        output = gate("ot", *given, gain("s.lstmState._.ot") * c) * np.tanh(c)
        h = gain("s.lstmState.h") * output @ get("s.lstmState.h.Wmr")
        np.testing.assert_allclose(found[0], h)


@pytest.mark.parametrize(
    ("text", "size", "tensors"),
    [
        ("RecurrentLSTMLayerStack {4:2, enableSelfStabilization = true} (v)", 2, 8),
        ("RecurrentLSTMLayer {4, trainInitialState = true} (v)", 4, 5),
        ("BS.RNNs.RecurrentLSTMPStack (4:2, v, enableSelfStabilization = true)[1].h", 2, 37),
        ("BS.RNNs.RecurrentBirectionalLSTMPStack (4:2, cellDims = 4:3, v)[1].h", 4, 62),
        ("BS.RNNs.RecurrentBidirectionalGRUStack (4, v)[0].h", 8, 18),
        ("OptimizedRNNStack (ParameterTensor {0:0, initOutputRank = -1}, v, 4, bidirectional = true)", 8, 1),
    ],
)
def test_stacks_have_their_sizes(text, size, tensors):
    network, result = build(text)
    assert (result.shape, len(network.function.parameters)) == ((5, size), tensors)


@pytest.mark.parametrize(
    ("init", "deviation"),
    [
        ("uniform", 0.05 / 3**0.5),
        ("gaussian", 0.2 / 20),
        ("xavier", 1 / 20),
        ("glorotUniform", (2 / 500) ** 0.5),
        ("glorotNormal", (2 / 500) ** 0.5),
        ("heUniform", (2 / 400) ** 0.5),
        ("heNormal", (2 / 400) ** 0.5),
        ("normal", 1),
    ],
)
def test_initial_spreads(init, deviation):
    network = network_of(f"W = Parameter (100, 400, init = '{init}', initValueScale = 3)")
    assert value(network, "W").std() == pytest.approx(3 * deviation, rel=0.02)


def test_values_from_a_file(tmp_path):
    (path := tmp_path / "table.txt").write_bytes(b"\xef\xbb\xbf1\t2 3e0\r\n\r\n 4 +5 6.\r\n")
    np.testing.assert_allclose(build(f"EmbeddingLayer {{2, embeddingPath = '{path}'}} (y)")[1], Y @ M.T)
    with pytest.raises(ConfigError, match=r"2 lines of 3 numbers, which do not fill the shape \[3 x 2\]"):
        build(f"Parameter (3, 2, initFromFilePath = '{path}')")
    path.write_text("1 2\n3 x\n")
    with pytest.raises(ConfigError, match=r"(?s)only numbers.*table\.txt:2:1.*net\.bs:2:5"):
        build(f"Parameter (2, 2, initFromFilePath = '{path}')")


@pytest.mark.parametrize(
    ("text", "fragments"),
    [
        ("Parameter (4, 5) * x", ["[4 x 5] by [3 x 2]", "must begin with [5]", "net.bs:2:22", "operand 'x': [3 x 2]"]),
        ("x + image", ["Plus node 'r'", "[3 x 2] and [6 x 4 x 2]"]),
        ("Tanh (v + Parameter (3, 4) * PastValue (0, r))", ["[3 x 4] by [3]"]),
        ("Splice (v : PastValue (0, r))", ["changes its shape from step to step"]),
        ("Tanh (v + r)", ["'r' is defined in terms of itself"]),
        ("RowSlice (2, 2, v)", ["2 up to 4 from axis 1 of [3]"]),
        ("Splice (x : image)", ["differ in axis 2"]),
        ("NewReshape (x, 4:2)", ["[3 x 2]", "[4 x 2]"]),
        ("SquareError (x, y)", ["compare [3 x 2] with [3]"]),
        ("MaxPoolingLayer {5:5} (image)", ["[6 x 4 x 2]", "net.bs:2:5", "in MaxPoolingLayer, called at net.bs:2:5"]),
        ("Sequential (Tanh :\n  ConvolutionalLayer {1, 5:5} :\nTanh) (image)", ["at net.bs:3:3", "[5 x 5 x 2]"]),
        ("Parameter (2, 2, init = 'heNormall')", ["Did you mean 'heNormal'?"]),
        ("Pooling (image, 'max', 2:2, imageLayout = 'HWC')", ["'HWC'", "not supported"]),
        ("ConvolutionTranspose (v, image, None)", ["sizes of its window"]),
        ("ParameterTensor {1e6:1e6}", ["elements at most"]),
    ],
)
def test_errors_are_in_brainscripts_terms(text, fragments):
    with pytest.raises(ConfigError) as caught:
        build(text)
    assert [fragment for fragment in fragments if fragment not in str(caught.value)] == []
