"""A small network for every operation, built in Plait, with data for it."""

import zlib
from functools import cached_property

import numpy as np
import scipy.sparse

import cntk
import plait as P
from plait import layers as L
from plait import sequence as S
from plait._src.engine.ir.retiming import Pace, Ticks
from plait._src.model.graph.function import apply
from plait._src.model.ops.library import call
from plait._src.model.ops.sequence.retiming import Resample, Retime
from plait._src.model.ops.sized import BroadcastTo, Positions, ReshapeTo, Sizes, SliceFrom

LENGTHS = (5, 3, 4)


class Inputs:
    """Declares inputs as they are asked for, and draws a batch for each."""

    def __init__(self, name):
        self.rng, self.data = np.random.default_rng(zlib.crc32(name.encode())), {}

    def given(self, name, rows, lengths=None, shape=None, axis=None, sparse=False, dtype=np.float32, module=P):
        rows = np.asarray(rows, dtype)
        options = {"shape": shape or rows.shape[1:], "dtype": dtype, "is_sparse": sparse, "name": name}
        convert = scipy.sparse.csr_matrix if sparse else np.asarray
        if lengths is None:
            self.data[name] = convert(rows)
            return module.input_variable(**options)
        self.data[name] = [convert(part) for part in np.split(rows, np.cumsum(lengths)[:-1])]
        return module.sequence.input_variable(**options, sequence_axis=axis and P.Axis(axis))

    def dense(self, name, *sizes, lengths=None, **options):
        return self.given(name, self.rng.uniform(-0.9, 0.9, (sum(lengths or [3]), *sizes)), lengths, **options)

    def classes(self, name, count, lengths=None, **options):
        return self.given(name, np.eye(count)[self.rng.integers(count, size=sum(lengths or [3]))], lengths, **options)

    def weights(self, *shape):
        return P.parameter(shape, self.rng.uniform(-0.8, 0.8, shape).astype(np.float32))

    x = cached_property(lambda self: self.dense("x", 4, 2, 6))
    y = cached_property(lambda self: self.dense("y", 4, 2, 6))
    v = cached_property(lambda self: self.dense("v", 5))
    w = cached_property(lambda self: self.dense("w", 5))
    label = cached_property(lambda self: self.classes("label", 5))
    ids = cached_property(lambda self: self.given("ids", self.rng.integers(4, size=(3, 2))))
    image = cached_property(lambda self: self.dense("image", 4, 8, 8))
    s = cached_property(lambda self: self.dense("s", 3, lengths=LENGTHS))
    of_cntk = cached_property(lambda self: self.dense("of_cntk", 3, lengths=LENGTHS, module=cntk))
    keep = cached_property(lambda self: self.given("keep", [1, 0, 1, 1, 0, 0, 1, 0, 1, 1, 0, 1], LENGTHS))
    words = cached_property(lambda self: self.classes("words", 7, LENGTHS, sparse=True))


def each(names, *operands, **options):
    return [getattr(P, name)(*operands, **options) for name in names.split()]


def attention(d):
    encode, attend, cell = L.Recurrence(L.GRU(4)), L.AttentionModel(3), L.LSTM(4)

    @P.Function
    def decode(history, source):
        encoded = encode(source)
        return L.Recurrence(lambda h, c, x: cell(h, c, P.splice(x, attend(encoded.output, h))))(history)

    return decode(d.dense("history", 2, lengths=(2, 4, 3), axis="target"), d.s)


def generator(d):
    """Only its placeholder says which axis the cycle runs along."""
    steps = d.dense("steps", 1, lengths=(2, 4, 3), axis="steps")
    slot = P.placeholder(5, steps.dynamic_axes)
    state = P.tanh(S.past_value(slot) @ d.weights(5, 5) + d.v)
    return S.broadcast_as(state.replace_placeholders({slot: state.output}), steps)


def pronouncer(d):
    """A decoder that attends to one sequence, and reads its own choices along another."""
    steps = d.dense("steps", 1, lengths=(2, 4, 3), axis="steps")
    values, is_real = S.unpack(d.s, 0).outputs
    chosen, state = (P.placeholder(size, steps.dynamic_axes) for size in (4, 3))
    query = S.past_value(chosen) @ d.weights(4, 3) + S.past_value(state)
    focus = P.softmax(P.tanh(values + query) @ d.weights(3, 1) + (P.reshape(is_real, (-1, 1)) - 1) * 1e4, axis=0)
    context = P.reshape(P.reduce_sum(focus * values, axis=0), 3)
    choice = P.hardmax(context @ d.weights(3, 4))
    P.combine(choice, context).replace_placeholders({chosen: choice.output, state: context.output})
    return S.broadcast_as(P.splice(choice, context), steps)


def unfolding(d):
    project = L.Dense(3, P.tanh)
    return L.UnfoldFrom(lambda state: project(state))(P.constant(np.float32([1, 0, -1])), d.s)


def nested_blocks(d):
    inner = L.Dense(5, P.tanh, name="inner")

    @P.BlockFunction("Pair", "pair")
    def pair(a, b):
        return inner(a) + b, a / (2 + inner(b))

    return list(pair(d.v, d.w).outputs)


def transcript_losses(d):
    tokens = d.given("tokens", [1, 1, 0, 0, 1], (2, 1, 2), axis="tokens", dtype=np.int64)
    return [
        P.ctc_loss(d.s * d.weights(3), tokens, -1, if_too_short="zero"),
        P.transducer_loss(d.s * d.weights(3, 3), tokens, 2),
        P.graph_log_likelihood(d.s, P.WeightedGraph([0, 0, 1], [0, 1, 0], [2, 0, 1], d.weights(3)), leak=0.1),
    ]


def ctc(d):
    tokens, firsts = [0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0], [2, 1, 2, 1, 1, 2, 1, 1, 2, 1, 2, 1]
    labels = d.given("labels", np.eye(3)[tokens] * np.c_[firsts], LENGTHS)
    return P.forward_backward(P.labels_to_graph(labels), d.s * d.weights(3), 2)


def ranking(d):
    gain, group = d.given("gain", np.c_[[3, 1, 0]]), d.given("group", np.c_[[1, 1, 1]])
    return each("lambda_rank ndcg_at_1", d.v[0], gain, group)


def unpooling(d):
    return P.unpooling(P.pooling(d.image, P.MAX_POOLING, (2, 2), (2, 2)), d.image, P.MAX_UNPOOLING, (2, 2), (2, 2))


def crops(d):
    wide, narrow = (P.pooling(d.image, P.MAX_POOLING, (n, n)) for n in (3, 5))
    return [P.crop_automatic(wide, narrow), P.crop_automatic_with_ancestors(d.image, narrow, d.image, d.image)]


BATCH, ALL = P.Axis.default_batch_axis(), P.Axis.all_axes()
PORTABLE = {
    "unary": lambda d: each("negate abs exp sin cos tan asin acos atan sinh cosh tanh asinh atanh floor", d.v),
    "composed": lambda d: each("ceil round square reciprocal alias stop_gradient element_not", d.v),
    "domains": lambda d: [*each("sqrt log", P.abs(d.v)), cntk.sqrt(d.v), cntk.log(d.v)],
    "activations": lambda d: each("sigmoid relu elu selu leaky_relu softplus softsign straight_through_impl", d.v),
    "more_activations": lambda d: [P.elu(d.v, 0.5), P.param_relu(d.weights(5), d.v), P.hard_sigmoid(d.v, 2, 0.4)],
    "binary": lambda d: each("plus minus element_times element_divide log_add_exp element_max element_min", d.v, d.w),
    "powers": lambda d: [P.pow(d.v + 1, d.w), P.sum(d.v, d.w), P.mean(d.v, d.w)],
    "comparisons": lambda d: each("equal not_equal less less_equal greater greater_equal", d.v, d.w),
    "logic": lambda d: each("element_and element_or element_xor", d.v, d.w),
    "choices": lambda d: [P.clip(d.v, -0.2, 0.5), P.element_select(P.greater(d.v, 0), d.w, d.v)],
    "likes": lambda d: [P.zeros_like(d.v), P.ones_like(d.v), P.eye_like(d.v, False)],
    "cast": lambda d: P.cast(d.v, np.float64),
    "doubles": lambda d: S.last(L.Recurrence(P.plus)(1 / (2 + d.dense("z", 2, lengths=LENGTHS, dtype=np.float64)))),
    "assign": lambda d: P.assign(d.weights(3), P.constant(np.float32([1, 2, 3]))),
    "products": lambda d: [d.v @ d.weights(5, 2), P.times(d.x, d.weights(2, 6, 3, 2), 2), P.times_transpose(d.v, d.w)],
    "bags": lambda d: P.times(
        d.s[0], P.reshape(d.s, (1, 3)), 1, P.TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK
    ),
    "reductions": lambda d: each("reduce_sum reduce_mean reduce_max reduce_min reduce_log_sum_exp argmax", d.x, 1),
    "whole_reductions": lambda d: each("reduce_sum reduce_l1 reduce_l2 reduce_sum_square argmin", d.x),
    "reduced_axes": lambda d: [
        P.reduce_max(d.x, [0, 2]),
        P.reduce_prod(d.x, 1, False),
        P.reduce_sum(d.x, [0, 1], False),
    ],
    "batch_reductions": lambda d: [P.reduce_mean(d.x, axes) for axes in (BATCH, ALL, [1, BATCH])],
    "softmaxes": lambda d: [*each("softmax log_softmax hardmax", d.x), *each("softmax log_softmax", d.x, 1)],
    "reshapes": lambda d: [P.reshape(d.x, (-1, 3)), P.reshape(d.x, (3, 4), 1, 3), P.reshape(d.x, (2, 2), 0, 1)],
    "new_axes": lambda d: [P.expand_dims(d.x, 1), P.expand_dims(d.x, -1), P.flatten(d.x, 1)],
    "squeezes": lambda d: [P.squeeze(d.x[1:2]), P.squeeze(d.x[:1, :1], 1)],
    "swapaxes": lambda d: P.swapaxes(d.x, 0, 2),
    "transpose": lambda d: P.transpose(d.x, (2, 0, 1)),
    "slices": lambda d: [P.slice(d.x, [0, 2], [1, -5], [3, 0]), d.x[:, 1], P.slice(d.x, -1, 1, 5, -2)],
    "splices": lambda d: [P.splice(d.x, d.y, axis=axis) for axis in (1, -1, P.Axis.new_leading_axis())],
    "pads": lambda d: [P.pad(d.x, [(0, 1), (1, 0), (2, 1)], mode, 0.5) for mode in range(3)],
    "one_hot": lambda d: [
        P.one_hot(d.ids, 4),
        P.one_hot(d.ids, 4, axis=0),
        P.one_hot(d.ids, 4, True) @ d.weights(4, 2),
    ],
    "gather": lambda d: [P.gather(d.weights(4, 5, 6), d.ids, axis) for axis in (None, 1, -1)],
    "top_k": lambda d: [*P.top_k(d.x, 2).outputs, *P.top_k(d.x, 3, 0).outputs],
    "losses": lambda d: each(
        "cross_entropy_with_softmax classification_error squared_error cosine_distance", d.v, d.label
    ),
    "sparse_labels": lambda d: each("cross_entropy_with_softmax classification_error", d.s @ d.weights(3, 7), d.words),
    "losses_along": lambda d: each("cross_entropy_with_softmax classification_error", d.x, P.hardmax(d.y), axis=0),
    "losses_of_rows": lambda d: each("cross_entropy_with_softmax classification_error", d.x, P.abs(d.y)),
    "integer_labels": lambda d: [
        *each("cross_entropy_with_softmax classification_error", d.v, d.given("id", [4, 0, 2], dtype=np.int64)),
        P.classification_error(d.w, d.given("column", [[1], [3], [2]], dtype=np.int64), topN=2),
    ],
    "integer_ids": lambda d: [
        L.Embedding(3, num_ids=5)(d.given("id", [[4], [0], [2]], dtype=np.int64)),
        L.Embedding(3, num_ids=5)(d.given("several", [[4, 1], [0, 0], [2, 3]], dtype=np.int64) * 1),
    ],
    "nested_recurrence": lambda d: L.Recurrence(lambda h, x: h * 0.5 + L.Recurrence(P.plus)(x))(d.of_cntk),
    "top_errors": lambda d: P.classification_error(d.v, d.label, topN=2),
    "log_losses": lambda d: [
        P.binary_cross_entropy(P.sigmoid(d.v), d.label),
        P.weighted_binary_cross_entropy(P.sigmoid(d.v[0]), d.label[0], d.w[0] + 1),
        P.fmeasure(P.sigmoid(d.v), d.label),
    ],
    "negative_samples": lambda d: P.cosine_distance_with_negative_samples(d.v, d.w, 1, 2),
    "ctc": ctc,
    "edit_distance": lambda d: P.edit_distance_error(d.s, d.s * d.weights(3), 1.5, 2, 0.5, True, [2]),
    "ranking": ranking,
    "delays": lambda d: [S.past_value(d.s, 0.5, 2), S.future_value(d.s, d.v[:3]), S.is_first(d.s), S.is_last(d.s)],
    "repeated_values": lambda d: [
        *each("plus element_divide splice cosine_distance", d.s, d.v[:3]),
        P.element_select(P.greater(d.v[0], 0), d.v[:3], d.s),
        P.times(d.s, P.reshape(d.x[0], (3, 4))),
    ],
    "ends": lambda d: [S.first(d.s), S.last(d.s), S.broadcast_as(d.v, d.s), P.reconcile_dynamic_axes(d.w, d.s)],
    "sequence_slices": lambda d: [S.slice(d.s, *ends) for ends in [(1, 0), (0, 2), (-2, 0), (1, -1), (1, 2), (-3, -1)]],
    "sequence_reductions": lambda d: [S.reduce_sum(d.s), S.reduce_max(d.s), S.softmax(d.s)],
    "selections": lambda d: [S.where(d.keep), S.gather(d.s, d.keep), S.scatter(S.gather(d.s, d.keep), d.keep)],
    "padding": lambda d: [*S.unpack(d.s, -1).outputs, P.to_sequence_like(P.tanh(S.unpack(d.s, 0, True)), d.s)],
    "to_sequence": lambda d: [P.to_sequence(d.x), P.to_sequence(d.y, d.given("counts", [2, 4, 1]))],
    "unpack_batch": lambda d: P.unpack_batch(d.v),
    "to_batch": lambda d: P.to_batch(d.weights(3, 2)),
    "convolutions": lambda d: [
        P.convolution(d.weights(2, 4, 3, 2), d.image, (1, 2), auto_padding=[False, False, True]),
        P.convolution_transpose(d.weights(4, 2, 3, 3), d.image, (2, 2), auto_padding=[False, True, True]),
        P.convolution(d.weights(2, 3, 2), d.dense("plane", 5, 6), reduction_rank=0),
    ],
    "groups": lambda d: P.convolution(d.weights(6, 2, 3, 3), d.image, auto_padding=[False, True, True], groups=2),
    "convolution_layers": lambda d: [
        L.Convolution2D(3, 2, P.relu, pad=True, strides=2)(d.image),
        L.ConvolutionTranspose2D(3, 2, pad=True, strides=2, output_shape=(16, 16))(d.image),
    ],
    "sequential_convolutions": lambda d: [
        L.SequentialConvolution(2, 4, pad=pad, strides=stride)(d.s)
        for pad, stride in [(True, 1), (False, 1), (False, 2)]
    ],
    "pooling": lambda d: [
        P.pooling(d.image, P.AVG_POOLING, (3, 2), (2, 1), [False, True, False], include_pad=True),
        P.pooling(d.image, P.MAX_POOLING, (3, 3), (2, 2), ceil_out_dim=True),
        L.GlobalAveragePooling()(d.image),
    ],
    "unpooling": unpooling,
    "regions": lambda d: P.roipooling(d.image, d.given("rois", [[[0, 2, 14, 10]]] * 3), P.MAX_POOLING, (2, 3), 0.5),
    "crop": lambda d: P.crop_manual(d.image, d.image[:, :3, :4], 1, 2),
    "automatic_crops": crops,
    "subpixels": lambda d: each("depth_to_space space_to_depth", d.image, 2),
    "normalizers": lambda d: [
        P.local_response_normalization(d.image, 1, 1.5, 0.8, 0.75),
        P.mean_variance_normalization(d.image),
        P.image_scaler(d.image, 2.0, [1.0, 2.0, 3.0, 4.0]),
        P.per_dim_mean_variance_normalize(d.v, np.ones(5, "f"), np.full(5, 2, "f")),
    ],
    "normalization_layers": lambda d: [L.BatchNormalization(1, epsilon=0.5)(d.image), L.LayerNormalization()(d.v)],
    "free_dimensions": lambda d: L.MaxPooling((2, 2), 2)(
        L.Convolution2D(3, 2, pad=True)(d.dense("any", 2, 6, 8, shape=(2, P.FreeDimension, P.FreeDimension)))
    ),
    "perceptron": lambda d: L.Sequential([L.Dense(4, P.relu), L.Dropout(0.5), L.Stabilizer(), L.Dense(2)])(d.x),
    "tagger": lambda d: L.Sequential([L.Embedding(4), L.Recurrence(L.LSTM(3, 5, use_peepholes=True)), L.Dense(2)])(
        d.words
    ),
    "folds": lambda d: [L.Fold(L.GRU(4), go_backwards=True)(d.s), L.Recurrence(L.RNNStep(2))(d.s)],
    "started_fold": lambda d: L.Fold(L.GRU(4), initial_state=0.5)(d.s),
    "windows": lambda d: list(L.PastValueWindow(3, -2)(d.s).outputs),
    "attention": attention,
    "generator": generator,
    "pronouncer": pronouncer,
    "unfolding": unfolding,
    "nested_blocks": nested_blocks,
    "unread_argument": lambda d: P.BlockFunction("First", "")(lambda a, b, c: a - c)(d.v, P.tanh(d.label), d.w),
}
"""Networks that CNTK evaluates to the same values."""
LOADABLE = {
    "dilation": lambda d: P.convolution(d.weights(2, 4, 2, 2), d.image, dilation=(1, 2, 3), auto_padding=[False]),
    "packed_stack": lambda d: P.optimized_rnnstack(d.s, P.parameter((-1, 3), P.normal(0.5)), 2, 2, True, "gru"),
    "distributions": lambda d: [
        getattr(P.random, kind)((2, 3)) for kind in ("uniform", "normal", "gumbel", "bernoulli")
    ],
    "random_likes": lambda d: [P.random.uniform_like(d.v, 1, 2), P.random.normal_like(d.s)],
    "samples": lambda d: [
        P.random_sample(P.constant(1, 5), 2, True) @ d.weights(5, 2),
        P.random_sample_inclusion_frequency(P.constant(1, 5), 2, False),
    ],
}
"""CNTK loads these, but has no kernel for them or draws other numbers."""
OWN = {
    "derivatives": lambda d: [P.gradient(P.tanh(d.v * d.w), d.v), P.jvp(P.sin, (d.v,), (d.w,))[1]],
    "retiming": lambda d: apply(Retime(Pace(2, -1, 3, holds=False)), d.s, apply(Resample(Ticks(-2, 2, 3, 1)), d.s)),
    "library": lambda d: [
        call("getitem", d.x, (..., slice(None, None, -2), None)),
        call("top_k", P.cast(d.v * 9, np.int32), 2),
        P.random.categorical(d.v),
    ],
    "transcript_losses": transcript_losses,
    "from_onnx": lambda d: [
        apply(ReshapeTo(("0.2", "0.0 0.1 *")), d.x),
        apply(BroadcastTo(("0.1 2 / 1 +", "1.0")), d.x, d.v),
        apply(SliceFrom(("1", "0.2 -2 + ^"), 2), d.x),
        apply(Positions(("0.# 2 *",)), d.x),
        apply(Sizes(("0.#", "0.0 0.1 *")), d.x),
    ],
}
"""Operations that CNTK lacks."""
NETWORKS = PORTABLE | LOADABLE | OWN


def build(name):
    """The network, and its data by input name."""
    inputs = Inputs(name)
    made = NETWORKS[name](inputs)
    return P.combine(made) if isinstance(made, list) else made, inputs.data


def evaluate(model, data):
    """Each output as one array, and its sequences' lengths."""
    _, values = model.forward({x: data[x.name] for x in model.arguments}, model.outputs)
    return [
        (np.concatenate(values[y]), list(map(len, values[y]))) if y.has_sequence_axis() else (values[y], None)
        for y in model.outputs
    ]
