"""The networks that `record` saves. They are written for release 0.1, and only it runs them.

Each gives its outputs by label, or a whole model.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from files.release_0_1.replay import numbers, to_json

import plait as P
from plait import kaldi
from plait import layers as L
from plait import sequence as S
from plait.graph.function import apply
from plait.ir.retiming import Pace, Ticks
from plait.ops.derivatives import pull_back, push_forward
from plait.ops.exact import EXACT_FUNCTIONS, Exact
from plait.ops.sequence.retiming import Resample, Retime
from plait.ops.sized import BroadcastTo, Positions, ReshapeTo, Sizes, SliceFrom

NAN, INF = np.nan, np.inf
EDGES = [0, -0.0, 1, -1, 0.5, -2.5, 3, 2e-38, 1e-30, -1e-30, 100, -100, INF, -INF, NAN]
"""None is subnormal, since compiled code takes those for zero and the reference back end does not."""
PAIRS = [
    *[(0, 0), (1, 0), (-1, 0), (0, 2), (0, -1), (2, 2), (-2, -2), (-2, 3), (-2, 0.5), (0.5, -1.5), (49, 49)],
    *[(3, 1e-32), (INF, 1), (1, INF), (INF, INF), (-INF, -INF), (NAN, 1), (1, NAN), (NAN, 0), (NAN, NAN)],
]
TIES = [[1, 3, 3, -2], [0, 0, 0, 0], [-1, -1, 0, 2], [-INF, 0, 1, 1], [1, INF, 2, 0], [1, NAN, 2, 0], [NAN, 1, 2, 0]]
LENGTHS = (7, 1, 4)


class Inputs:
    """Declares inputs, and keeps their data by name."""

    def __init__(self):
        self.data = {}

    def given(self, name, rows, dtype=np.float32, shape=None, gradient=True):
        rows = np.asarray(rows, dtype)
        self.data[name] = to_json(rows)
        return P.input_variable(shape or rows.shape[1:], dtype, needs_gradient=gradient, name=name)

    def dense(self, name, *shape, count=2, **options):
        return self.given(name, numbers(count, *shape, seed=len(self.data)), **options)

    def frames(self, name, *shape, lengths=LENGTHS):
        self.data[name] = [to_json(numbers(n, *shape, seed=n + len(self.data)).astype("f")) for n in lengths]

    def sequence(self, name, *shape):
        self.frames(name, *shape)
        return S.input_variable(shape, needs_gradient=True, name=name)

    def words(self, name, count):
        self.data[name] = [to_json(np.eye(count, dtype="f")[np.arange(n) ** 2 % count]) for n in LENGTHS]
        return S.input_variable(count, is_sparse=True, name=name)

    def pairs(self, dtype):
        left, right = np.transpose(PAIRS)
        return self.given("a", [left], dtype), self.given("b", [right], dtype)


def weights(*shape):
    return P.parameter(init=numbers(*shape, seed=7).astype("f"))


def each(names, *operands, tag="", **options):
    return {name + tag: getattr(P, name)(*operands, **options) for name in names.split()}


def unary(d):
    x = d.given("x", [EDGES])
    return {
        **each("log sqrt reciprocal exp abs square floor ceil round tanh asin acos atanh element_not", x),
        **each("sigmoid relu elu selu leaky_relu softplus softsign straight_through_impl", x),
        "elu 0.5": P.elu(x, 0.5),
        "hard_sigmoid": P.hard_sigmoid(x, 0.5, 0.5),
        "param_relu": P.param_relu(P.constant(0.25, x.shape), x),
        "clip": P.clip(x, -1, 1),
        "1 / x": 1 / x,
        "x / 0": x / 0,
        "pow 2": P.pow(x, 2),
        "pow 1.25": P.pow(x, 1.25),  # Not 1.5: versions of NumPy disagree on (-inf) ** 0.5, which is in its gradient.
    }


def binary(d):
    a, b = d.pairs(np.float32)
    return {
        **each("element_divide element_times pow element_max element_min log_add_exp element_and element_xor", a, b),
        **each("equal not_equal less less_equal greater greater_equal", a, b),
        "floor(a / b)": P.floor(a / b),
        "comparisons as numbers": P.less(a, b) + P.less_equal(a, b) - P.equal(a, b) / 2,
        "clip from b": P.clip(a, b, 2),
        "clip to b": P.clip(a, -2, b),
        "select": P.element_select(a, b, a),
    }


def doubles(d):
    a, b = d.pairs(np.float64)
    return each("log sqrt reciprocal", a) | each("element_divide pow element_max", a, b)


def reductions(d):
    x = d.given("x", TIES)
    return {
        **each("reduce_max reduce_min reduce_prod reduce_mean reduce_log_sum_exp reduce_l1 reduce_l2", x),
        **each("argmax argmin softmax log_softmax hardmax", x),
        **each("softmax log_softmax", P.reshape(x, (2, 2)), 0, tag=" along an axis"),
        **dict(zip(["top values", "top indices"], P.top_k(x, 2).outputs, strict=True)),
        "max of the batch": P.reduce_max(x, P.Axis.default_batch_axis()),
    }


def losses(d):
    scores = d.given("scores", [[1, 2, 3], [1, 2, 3], [1, 2, 3], [2, 2, 2], [0, 0, 0], [-90, 90, 0], [-1, 0.5, 4]])
    labels = d.given("labels", [[0, 0, 1], [0, 0, 0], [0.2, 0.3, 0.5], [0, 1, 0], [1, 0, 0], [1, 0, 0], [2, 1, 0]])
    p = d.given("p", np.c_[[0.3, 0.3, 0, 1, 0, 1.5, -0.5]])
    target = d.given("target", np.c_[[1, 0.25, 0, 0, 1, 0, 1]])
    return {
        **each("cross_entropy_with_softmax classification_error squared_error cosine_distance", scores, labels),
        **each("cross_entropy_with_softmax classification_error", scores, labels, axis=0, tag=" along an axis"),
        "top 2": P.classification_error(scores, labels, topN=2),
        **each("binary_cross_entropy fmeasure", p, target),
        "scores as probabilities": P.binary_cross_entropy(scores, labels),
        "linear output as probability": P.binary_cross_entropy(P.times(scores, weights(3, 1)), target),
        "weighted": P.weighted_binary_cross_entropy(p, target, scores[2]),
        "column against vector": P.squared_error(P.reshape(scores, (3, 1)), labels),
    }


def ids(d):
    whole = d.given("whole", [[0, 3], [3, 3]], gradient=False)
    odd = d.given("odd", [[1.7, 0.2], [2.5, 2.999]], gradient=False)
    x, table = d.dense("x", 4), weights(4, 2)
    return {
        "gather": P.gather(table, whole),
        "gather along the last axis": P.gather(weights(2, 4), whole, -1),
        "gather at fractions": P.gather(table, odd),
        "gather at argmax": P.gather(table, P.argmax(x)),
        "one_hot": P.one_hot(whole, 4),
        "one_hot along the first axis": P.one_hot(whole, 4, axis=0),
        "one_hot of fractions": P.one_hot(odd, 4),
        "sparse one_hot": P.times(P.one_hot(whole, 4, True), table),
        "argmax as a number": P.argmax(x) / 2 + 0.25,
    }


def integers(d):
    """The release stored every integer or boolean type as float32."""
    n = d.given("n", [[7, -7, 2**24 + 1], [0, 1, 49]], np.int64, gradient=False)
    index = d.given("index", [[2], [0]], np.int32, gradient=False)
    flag = d.given("flag", [[1, 0, 1], [0, 0, 1]], np.uint8, gradient=False)
    return {
        "input": P.alias(n),
        "half": n / 2,
        "mean": P.reduce_mean(n),
        "past a byte": flag * 200 + flag * 100,
        "constant": P.constant(np.array([1, 2, 3])) / n,
        "cast": P.cast(d.dense("x", 3) * 3, np.int32),
        "gather": P.gather(weights(3, 2), index),
    }


def normalizers(d):
    x = d.given("x", [[1, 2, 4, -3], [2, 2, 2, 2], [0, 0, 0, 0], [1e-3, 0, 0, -1e-3]])
    return {
        "LayerNormalization": L.LayerNormalization(2, 0.5)(x),
        "LayerNormalization, large epsilon": L.LayerNormalization(epsilon=0.5)(x),
        "BatchNormalization": L.BatchNormalization(epsilon=0.5)(x),
        "Stabilizer": L.Stabilizer()(x),
        "mean_variance_normalization": P.mean_variance_normalization(P.reshape(x, (1, 2, 2))),
        "MaxPooling": L.MaxPooling((2, 2))(P.reshape(x, (1, 2, 2))),
    }


def tagger(d):
    words = d.words("words", 5)
    scores = L.Sequential([L.Embedding(2), L.Recurrence(L.LSTM(2)), L.LayerNormalization(), L.Dense(5)])(words)
    return {"scores": scores, "loss": P.cross_entropy_with_softmax(scores, words)}


def loops(d):
    s = d.sequence("s", 2)
    return {
        "GRU": L.Fold(L.GRU(2), go_backwards=True)(s),
        "edges in a cell": L.Recurrence(lambda h, x: P.tanh(P.sqrt(h * x) + P.log(h) / 100 + 1e-30 * x / h))(s),
        "running maximum": L.Recurrence(P.element_max)(P.relu(s)),
        "reduce_max": S.reduce_max(P.relu(s)),
        "softmax": S.softmax(s),
    }


def derivatives(d):
    v, w, s, matrix = d.dense("v", 3, count=3), d.dense("w", 3, count=3), d.sequence("s", 3), weights(3, 3)
    y, z = P.tanh(v @ matrix * w).output, P.sin(v * w).output
    several = {
        "gradient": [x.output for x in P.gradient(y, [v, matrix])],
        "pullback": pull_back([y, z], [w, P.cos(v).output], [v, w]),
        "pushforward": push_forward([v, w], [w, P.cos(v).output], [y, z]),
    }
    return {
        **{f"{label} {n}": x for label, results in several.items() for n, x in enumerate(results)},
        "second gradient": P.gradient(P.gradient(z, v), v),
        "jvp": P.jvp(P.sin, (v,), (w,))[1],
        "through a loop": P.gradient(L.Recurrence(lambda h, x: P.tanh(h @ matrix + x))(s), s),
    }


def derivatives_at_edges(d):
    a, b = d.pairs(np.float32)
    results = each("log sqrt reciprocal elu", a) | each("element_divide pow element_max", a, b)
    results |= {"clip": P.clip(a, -2, 2), "reduce_max": P.reduce_max(a[:12])}
    return {
        **{f"gradient of {label}": P.gradient(y, a) for label, y in results.items()},
        **{f"tangent of {k}": push_forward([a], [P.ones_like(a).output], [y.output])[0] for k, y in results.items()},
    }


def retiming(d):
    s = d.sequence("s", 1)
    ticks = [(-2, 1, 1, 2), (1, 1, 1, 0), (0, 3, 3, 0), (-2, 2, 3, 1), (0, 2, 4, -1)]
    paces = [(1, 2, 1, True), (1, -2, 1, True), (0, 0, 1, True), (3, 1, 1, True), (2, -1, 3, True), (2, -1, 3, False)]
    like = apply(Resample(Ticks(*ticks[0])), s)
    return {
        **{f"Resample{setting}": apply(Resample(Ticks(*setting)), s) for setting in ticks},
        **{f"Retime{setting}": apply(Retime(Pace(*setting)), s, like) for setting in paces},
    }


def exact(dtype):
    def build(d):
        x, pair = d.given("x", [EDGES], dtype), d.pairs(dtype)
        return {name: apply(Exact(name), *(pair if count == 2 else [x])) for name, count in EXACT_FUNCTIONS.items()}

    return build


def sized(d):
    x, v = d.dense("x", 3, 4, shape=(P.FreeDimension, P.FreeDimension)), d.dense("v", 2)
    operations = [
        (ReshapeTo(("0.1 2 /", "0.0 2 *")), x),
        (ReshapeTo(("2", "1")), v),
        (ReshapeTo(("0.# 1.0 *",)), v, weights(3), weights(2, 3)),
        (BroadcastTo(("0.1 2 / 1 +", "1.0")), x, v),
        (BroadcastTo(("0.#", "3")), v, weights(1, 3)),
        (SliceFrom(("1", "0.1 -2 + ^"), 1), x),
        (SliceFrom(("0.0 -2 +", "2"), 0), x),
        (SliceFrom(("1.0", "1"), -1), v, weights(2), x),
        (Positions(("0.# 2 *",)), x),
        (Positions(("0.0", "2")), x),
        (Positions(()), x),
        (Sizes(("0.#", "0.0 0.1 *", "0.0 -9 + ^", "0.0 -8 + 2 /", "16777217")), x),
    ]
    return {str(operation): apply(operation, *operands) for operation, *operands in operations}


def imported(text, d, **data):
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + text)
    d.data |= {name: to_json(rows) for name, rows in data.items()}
    function = P.load_model(model.SerializeToString(), format=P.ModelFormat.ONNX)
    return function.clone("share", {x: differentiable(x) for x in function.arguments})


def differentiable(x):
    return P.input_variable(x.shape, x.dtype, needs_gradient=True, dynamic_axes=x.dynamic_axes, name=x.name)


def onnx_arithmetic(d):
    text = """
        g (float[N, 20] a, float[N, 20] b) => (
            float[N, 20] quotient, float[N, 20] larger, float[N, 20] power, float[N, 20] logarithm, float[N, 20] root,
            float[N, 20] soft, float[N, 20] leaky, float[N, 20] error, bool[N, 20] missing
        ) {
            quotient = Div(a, b)  larger = Max(a, b)  power = Pow(a, b)  logarithm = Log(a)  root = Sqrt(a)
            soft = Softplus(a)  leaky = Selu(a)  error = Erf(a)  missing = IsNaN(a)
        }
    """
    left, right = np.float32(PAIRS).T
    return imported(text, d, a=left[None], b=right[None])


def onnx_sizes(d):
    text = """
        g (float[N, T, 2] x, int64[N, 3] n) => (
            float[N, ?] flat, float[N, ?, 2] tail, int64[3] shape, int64[?] steps, float[N, T, 2] spread,
            int64[N, 3] quotient, int64[N, 3] remainder, float[N, 3] picked, int64[N, T, 2] whole
        ) <
            int64[2] wanted = {0, -1}, int64[1] first = {1}, int64[1] last = {1000}, int64 zero = {0}, int64 one = {1},
            int64 two = {2}, float[4] table = {1, 2, 4, 8}, float[2] row = {3, -3}
        > {
            flat = Reshape(x, wanted)  tail = Slice(x, first, last, first)  shape = Shape(x)
            length = Gather(shape, one)  steps = Range(zero, length, one)  spread = Expand(row, shape)
            quotient = Div(n, two)  remainder = Mod(n, two)  picked = Gather(table, n)
            scaled = Mul(x, row)  whole = Cast<to = 7>(scaled)
        }
    """
    return imported(text, d, x=numbers(2, 3, 2).astype("f"), n=np.float32([[3, -3, 0], [-1, 2, 1]]))


KALDI = """
    input-node name=input dim=2
    input-node name=ivector dim=1
    component name=tdnn type=TdnnComponent input-dim=3 output-dim=2 time-offsets=-2,0,1
    component name=relu type=RectifiedLinearComponent dim=2
    component name=norm type=NormalizeComponent dim=2 add-log-stddev=true
    component name=loop type=AffineComponent input-dim=5 output-dim=2
    component name=stats type=StatisticsExtractionComponent input-dim=2 input-period=1 output-period=2
    component name=pool type=StatisticsPoolingComponent input-dim=5 input-period=2 left-context=2 right-context=2
    component name=final type=LogSoftmaxComponent dim=10
    component-node name=tdnn component=tdnn input=Append(input, ReplaceIndex(ivector, t, 0))
    component-node name=relu component=relu input=tdnn
    component-node name=norm component=norm input=relu
    component-node name=loop component=loop input=Append(norm, IfDefined(Offset(loop, -1)))
    component-node name=stats component=stats input=tdnn
    component-node name=pool component=pool input=stats
    component-node name=final component=final input=Append(loop, Round(pool, 2), Switch(tdnn, Offset(tdnn, 1)), \
        Failover(Offset(tdnn, -4), input))
    output-node name=output input=final
"""


def from_kaldi(subsampling):
    def build(d):
        d.frames("input", 2)
        d.data["ivector"] = to_json(numbers(3, 1).astype("f"))
        return kaldi.from_config(KALDI).as_function(frame_subsampling_factor=subsampling)

    return build


BRAINSCRIPT = """
command = train
modelPath = "trained.model"
train = {
    action = "train"
    BrainScriptNetworkBuilder = {
        x = Input {3}
        y = Input {3}
        h = RecurrentLSTMLayer {2} (x)
        z = LinearLayer {3} (h)
        shifted = x .* ParameterTensor {3, initValue = 1, learningRateMultiplier = 0}
        logarithm = Log (shifted)
        root = Sqrt (shifted)
        quotient = y / shifted
        power = shifted ** y
        clipped = Clip (Constant (0), Constant (1), shifted)
        normalized = LayerNormalizationLayer {} (shifted)
        ce = CrossEntropyWithSoftmax (y, z, tag = "criterion")
        errs = ClassificationError (y, z, tag = "evaluation")
        outputNodes = (z : logarithm : root : quotient : power : clipped : normalized)
    }
    SGD = { maxEpochs = 1 ; minibatchSize = 2 ; learningRatesPerSample = 0.1 }
    reader = {
        readerType = "CNTKTextFormatReader" ; file = "rows.ctf"
        input = { x = { dim = 3 ; format = "dense" } ; y = { dim = 3 ; format = "dense" } }
    }
}
"""


def from_brainscript(d):
    """The file itself, since saving it again from Python might write something else."""
    d.data["x"] = [to_json(np.float32(rows)) for rows in ([[0, -1, 2], [1, 1, 1]], [[0.5, 0, -3]])]
    d.data["y"] = [to_json(np.float32(rows)) for rows in ([[0, 0, 1], [0, 0, 0]], [[0.2, 0.3, 0.5]])]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "train.cntk").write_text(BRAINSCRIPT)
        (folder / "rows.ctf").write_text("0 |x 1 2 3 |y 0 1 0\n0 |x 3 1 2 |y 1 0 0\n")
        command = [sys.executable, "-c", "from plait.cli.cntk import main; raise SystemExit(main())"]
        subprocess.run([*command, "configFile=train.cntk"], cwd=folder, check=True)
        return (folder / "trained.model").read_bytes()


MODELS = {
    "unary": unary,
    "binary": binary,
    "doubles": doubles,
    "reductions": reductions,
    "losses": losses,
    "ids": ids,
    "integers": integers,
    "normalizers": normalizers,
    "tagger": tagger,
    "loops": loops,
    "derivatives": derivatives,
    "derivatives_at_edges": derivatives_at_edges,
    "retiming": retiming,
    "exact": exact(np.float32),
    "exact_doubles": exact(np.float64),
    "sized": sized,
    "onnx_arithmetic": onnx_arithmetic,
    "onnx_sizes": onnx_sizes,
    "kaldi": from_kaldi(1),
    "kaldi_subsampled": from_kaldi(3),
    "brainscript": from_brainscript,
}
EXPORTED = ["binary", "losses", "integers", "tagger", "exact", "kaldi_subsampled"]
