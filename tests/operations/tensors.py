"""The operations on the static axes of each sample, the losses and the random operations."""

import numpy as np
from operations.case import Case
from scipy import special

import plait as C

M, V, T = (2, 3), (3,), (2, 3, 4)
BATCH, ALL, NEW = C.Axis.default_batch_axis(), C.Axis.all_axes(), C.Axis.new_leading_axis()


def pair(build, meaning, **settings):
    return Case(build, meaning, (M, V), **settings)


def cosine(x, y):
    return (x * y).sum(-1) / np.linalg.norm(x, axis=-1) / np.linalg.norm(y, axis=-1)


def elu(x, alpha):
    return np.where(x < 0, alpha * np.expm1(x), x)


def f_measure(x, y, axis, beta):
    precision, recall = (
        (x * y).sum(axis, keepdims=axis is not None) / z.sum(axis, keepdims=axis is not None) for z in (x, y)
    )
    return 1 - (1 + beta**2) * precision * recall / (beta**2 * precision + recall)


def cross_entropy(x, y, axis):
    keep = axis is not None
    return -(y * special.log_softmax(x, axis)).sum(axis, keepdims=keep)


def either_half(x):
    """Whether dropout keeps an element or not, this is its square."""
    dropped = 2 - C.dropout(C.ones_like(x), 0.5, seed=1)
    return (C.dropout(x * x, 0.5, seed=1) + dropped * x * x) / 2


def nce(weights, biases, x):
    return C.nce_loss(weights, biases, x, C.one_hot(ONE * 2, 3), np.array([0.25, 0.5, 0.25]), 3, False)


def nce_meaning(weights, biases, x):
    """All three classes are drawn, so each counts in proportion to its chance."""
    scores, counts = weights @ x + biases[:, 0], 3 * np.array([0.25, 0.5, 0.25])
    priors = np.log(counts)
    return np.logaddexp(scores[2], priors[2]) - scores[2] + counts @ (np.logaddexp(scores, priors) - priors)


def wave(*shape):
    return np.sin(np.arange(np.prod(shape))).reshape(shape)


def hierarchical(x):
    of_label = C.hierarchical_softmax_layer(x, 5, 6, 2)[0]
    for parameter in of_label.parameters:
        parameter.value = wave(*parameter.shape)
    return of_label


def hierarchical_meaning(x):
    return [special.softmax(x @ wave(3, 2) + wave(2))[1] * special.softmax(x @ wave(2, 3, 3)[1] + wave(2, 3)[1])[2]]


ONE = C.constant(1, dtype=np.float64)
IDS = np.array([[2, 0], [2, 1]])
PATTERN = [(1, 0), (2, 1)]

CASES = {
    **{
        name: Case(getattr(C, name), getattr(np, name))
        for name in ["abs", "ceil", "cos", "cosh", "exp", "floor", "round", "sin", "sinh", "square", "tanh"]
    },
    **{name: Case(getattr(C, name), getattr(np, name), low=0.1) for name in ["log", "reciprocal", "sqrt"]},
    **{
        name: Case(getattr(C, name), getattr(np, f"arc{name[1:]}"), low=-0.9, high=0.9)
        for name in ["acos", "asin", "asinh", "atan", "atanh"]
    },
    **{
        name: pair(getattr(C, name), getattr(np, name))
        for name in ["equal", "greater", "greater_equal", "less", "less_equal", "not_equal"]
    },
    **{name: Case(getattr(C, name), getattr(np, name)) for name in ["ones_like", "zeros_like"]},
    "tan": Case(C.tan, np.tan, low=-1, high=1),
    "negate": Case(C.negate, np.negative),
    "plus": Case(C.plus, lambda a, b, c: a + b + c, (M, V, ()), shared=(1,)),
    "minus": pair(C.minus, np.subtract),
    "element_times": pair(C.element_times, np.multiply),
    "element_divide": pair(C.element_divide, np.divide, low=0.5),
    "pow": pair(lambda a, b: C.pow(a + 1, b), lambda a, b: (a + 1) ** b, low=0.1),
    "log_add_exp": pair(C.log_add_exp, np.logaddexp),
    "sum": Case(C.sum, lambda a, b, c: a + b + c, (M, V, M)),
    "mean": pair(lambda a, b: C.mean([a, b, a]), lambda a, b: (2 * a + b) / 3),
    "mean of one": Case(C.mean, lambda a: a),
    "element_max": Case(C.element_max, lambda a, b, c: np.maximum(np.maximum(a, b), c), (M, V, M)),
    "element_min": pair(C.element_min, np.minimum),
    "element_not": Case(C.element_not, lambda a: a <= 0),
    "element_and": pair(C.element_and, lambda a, b: (a > 0) & (b > 0)),
    "element_or": pair(C.element_or, lambda a, b: (a > 0) | (b > 0)),
    "element_xor": pair(C.element_xor, lambda a, b: (a > 0) ^ (b > 0)),
    "element_select": pair(lambda a, b: C.element_select(C.relu(a), a, b), lambda a, b: np.where(a > 0, a, b)),
    "clip": pair(lambda a, b: C.clip(a, b - 1, b + 1), lambda a, b: np.clip(a, b - 1, b + 1)),
    "sigmoid": Case(C.sigmoid, special.expit),
    "relu": Case(C.relu, lambda a: np.maximum(a, 0)),
    "leaky_relu": Case(lambda a: C.leaky_relu(a, 0.3), lambda a: np.maximum(a, 0.3 * a)),
    "param_relu": pair(lambda a, b: C.param_relu(b, a), lambda a, b: np.where(a < 0, a * b, a), shared=(1,)),
    "elu": Case(C.elu, lambda a: elu(a, 1)),
    "selu": Case(lambda a: C.selu(a, 1.5, 0.7), lambda a: 1.5 * elu(a, 0.7)),
    "softplus": Case(lambda a: C.softplus(a, 3), lambda a: np.log1p(np.exp(3 * a)) / 3),
    "softsign": Case(C.softsign, lambda a: a / (1 + abs(a))),
    "hard_sigmoid": Case(lambda a: C.hard_sigmoid(a, 0.6, 0.4), lambda a: np.clip(0.6 * a + 0.4, 0, 1)),
    "softmax": Case(C.softmax, special.softmax),
    "softmax along": Case(lambda a: C.softmax(a, 0), lambda a: special.softmax(a, 0)),
    "log_softmax": Case(C.log_softmax, lambda a: special.log_softmax(a, -1)),
    "hardmax": Case(C.hardmax, lambda a: a == a.max()),
    "argmax": Case(C.argmax, np.argmax),
    "argmin": Case(lambda a: C.argmin(a, 0), lambda a: a.argmin(0, keepdims=True)),
    "reduce_sum": Case(lambda a: C.reduce_sum(a, [0, -1], False), lambda a: a.sum((0, 2)), (T,)),
    "reduce_mean": Case(lambda a: C.reduce_mean(a, 1), lambda a: a.mean(1, keepdims=True)),
    "reduce_max": Case(C.reduce_max, np.max),
    "reduce_prod": Case(lambda a: C.reduce_prod(a, 1, False), lambda a: a.prod(1)),
    "reduce_log_sum_exp": Case(C.reduce_log_sum_exp, special.logsumexp),
    "reduce_l1": Case(C.reduce_l1, lambda a: abs(a).sum()),
    "reduce_l2": Case(lambda a: C.reduce_l2(a, 0, False), lambda a: np.linalg.norm(a, axis=0)),
    "reduce_sum_square": Case(C.reduce_sum_square, lambda a: (a * a).sum()),
    "reduce_mean over the batch": Case(
        lambda a: C.reduce_mean(a, [BATCH, 1], False), lambda a: a.mean((0, 2)), whole=True
    ),
    "reduce_min over the batch": Case(lambda a: C.reduce_min(a, BATCH), lambda a: a.min(0), whole=True),
    "reduce_prod over the batch": Case(lambda a: C.reduce_prod(a, BATCH), lambda a: a.prod(0), whole=True),
    "reduce_log_sum_exp over all axes": Case(lambda a: C.reduce_log_sum_exp(a, ALL), special.logsumexp, whole=True),
    "reshape": Case(lambda a: C.reshape(a, (2, -1), -2), lambda a: a.reshape(2, 2, 6), (T,)),
    "squeeze": Case(C.squeeze, np.squeeze, ((1, 3, 1),), free=False),
    "squeeze one": Case(lambda a: C.squeeze(a, -1), lambda a: a[..., 0], ((1, 3, 1),)),
    "expand_dims": Case(lambda a: C.expand_dims(C.expand_dims(a, 0), NEW), lambda a: a[None, :, None]),
    "flatten": Case(lambda a: C.flatten(a, 2), lambda a: a.reshape(6, 4), (T,)),
    "transpose": Case(lambda a: C.transpose(a, (1, -1, 0)), lambda a: a.transpose(1, 2, 0), (T,)),
    "swapaxes": Case(lambda a: C.swapaxes(a, 0, -1), lambda a: a.swapaxes(0, 2), (T,)),
    "slice": Case(lambda a: C.slice(a, [1, 2], [1, 0], [0, 4], [1, -2]), lambda a: a[:, 1:, ::-2], (T,)),
    "slice by subscripts": Case(lambda a: a[-1, ..., [3, 0]][:, ::2], lambda a: a[-1:, ::2][..., [3, 0]], (T,)),
    "splice": pair(lambda a, b: C.splice(a, b, axis=0), lambda a, b: np.vstack([a, b]), shared=(1,)),
    "splice on a new axis": Case(lambda a, b: C.splice(a, b, axis=NEW), lambda a, b: np.stack([a, b]), (M, M)),
    "pad": Case(lambda a: C.pad(a, PATTERN, C.CONSTANT_PAD, 7), lambda a: np.pad(a, PATTERN, constant_values=7)),
    "pad reflected": Case(lambda a: C.pad(a, PATTERN, C.REFLECT_PAD), lambda a: np.pad(a, PATTERN, "reflect")),
    "pad symmetric": Case(lambda a: C.pad(a, PATTERN, C.SYMMETRIC_PAD), lambda a: np.pad(a, PATTERN, "symmetric")),
    "gather": Case(lambda a: C.gather(a, IDS, 1), lambda a: a.take(IDS, 1), (T,)),
    "gather shared": Case(lambda a: C.gather(a, IDS, 1), lambda a: a.take(IDS, 1), (T,), whole=True, shared=(0,)),
    "gather by data": Case(C.gather, lambda a, b: a[b.astype(int)], ((4, 2), M), low=0, high=4, shared=(0,)),
    "gather each": Case(C.gather, lambda a, b: a[b.astype(int)], ((4, 2), M), low=0, high=4),
    "top_k": Case(lambda a: C.combine(C.top_k(a, 2, 1).outputs[0]), lambda a: -np.sort(-a, 1)[:, :2], (T,)),
    "top_k indices": Case(lambda a: C.combine(C.top_k(a, 3).outputs[1]), lambda a: np.argsort(-a)[..., :3], (T,)),
    "times": Case(C.times, np.matmul, (M, (3, 4)), shared=(1,)),
    "times each": Case(C.times, np.matmul, (M, (3, 4))),
    "times shared left": Case(C.times, np.matmul, (M, (3, 4)), shared=(0,)),
    "times outer": Case(C.times, np.outer, ((2,), V)),
    "times two axes": Case(C.times, np.tensordot, (M, T), shared=(1,)),
    "times rank 2": Case(lambda a, b: C.times(a, b, 2), lambda a, b: np.tensordot(a, b, 1), ((2,), T), shared=(1,)),
    "times_transpose": Case(C.times_transpose, np.inner, (T, (5, 4)), shared=(1,)),
    "times_transpose each": Case(C.times_transpose, np.inner, (M, (4, 3))),
    "times_transpose vector": pair(C.times_transpose, lambda a, b: a @ b[:, None], shared=(0,)),
    "squared_error": pair(C.squared_error, lambda a, b: ((a - b) ** 2).sum()),
    "cross_entropy_with_softmax": Case(C.cross_entropy_with_softmax, lambda a, b: cross_entropy(a, b, -1), (M, M)),
    "cross_entropy_with_softmax over all axes": Case(
        lambda a, b: C.cross_entropy_with_softmax(a, b, None), lambda a, b: cross_entropy(a, b, None), (M, M)
    ),
    "binary_cross_entropy": pair(
        C.binary_cross_entropy,
        lambda p, y: -y * np.log(p + 1e-6) - (1 - y) * np.log(1 - p + 1e-6),
        low=0.1,
        high=0.9,
    ),
    "fmeasure": Case(C.fmeasure, lambda a, b: f_measure(a, b, None, 1), (M, M), low=0.1, high=0.9, deferred=False),
    "fmeasure image": Case(
        lambda a, b: C.fmeasure(a, b, 2),
        lambda a, b: f_measure(a, b, (1, 2), 2),
        (T, T),
        low=0.1,
        high=0.9,
        deferred=False,
    ),
    "cosine_distance": Case(C.cosine_distance, lambda a, b: cosine(a.ravel(), b.ravel()), (M, M)),
    "cosine_distance_with_negative_samples": Case(
        lambda a, b: C.cosine_distance_with_negative_samples(a, b, 2, 3),
        lambda a, b: np.stack([cosine(a, np.roll(b, -n, 0)) for n in (0, 2, 3, 4)], 1),
        (V, V),
        whole=True,
    ),
    "alias": Case(C.alias, lambda a: a),
    "cast": Case(lambda a: C.cast(a, np.float64), lambda a: a),
    "gradient": Case(lambda a: C.gradient(C.sin(a) * a, a), lambda a: np.cos(a) * a + np.sin(a), deferred=False),
    "one_hot": Case(lambda a: C.one_hot(a, 4, axis=0), lambda a: np.eye(4)[a.astype(int)].T, (V,), low=0, high=4),
    "times sparse": Case(
        lambda a, b: C.times(C.one_hot(a, 4), b),
        lambda a, b: b[[0, 1], a.astype(int)].sum(0),
        ((2,), (2, 4, 3)),
        low=0,
        high=4,
        shared=(1,),
    ),
    "eye_like": Case(lambda a: C.eye_like(a, False), lambda a: np.eye(*a.shape), ((4,),), whole=True),
    "classification_error": Case(
        lambda a, b: C.classification_error(a, C.hardmax(b)), lambda a, b: [a.argmax() != b.argmax()], ((2,), (2,))
    ),
    "dropout": Case(either_half, lambda a: a**2, training=True),
    "nce_loss": Case(nce, nce_meaning, ((3, 2), (3, 1), (2,)), shared=(0, 1), deferred=False),
    # Draws are checked where they are certain. Their laws have tests of their own.
    "random_sample": Case(
        lambda a: C.times(C.random_sample(np.array([0, 1]) * ONE, 3, True), a), lambda a: a[[1, 1, 1]]
    ),
    "random_sample_inclusion_frequency": Case(
        lambda a: C.random_sample_inclusion_frequency(a, 5, True),
        lambda a: 5 * a / a.sum(),
        (V,),
        low=0,
        whole=True,
        shared=(0,),
        values_only="the weights of a sampler get no gradient",
    ),
    "random.uniform": Case(lambda a: a * C.floor(C.random.uniform(V, np.float64, 3, 4)), lambda a: 3 * a),
    "random.normal": Case(lambda a: a * C.random.normal(V, np.float64, 3, 0), lambda a: 3 * a),
    "random.gumbel": Case(lambda a: a * C.random.gumbel(V, np.float64, 3, 0), lambda a: 3 * a),
    "random.bernoulli": Case(lambda a: a * C.random.bernoulli(V, np.float64, 1), lambda a: a),
    "random.uniform_like": Case(lambda a: a * C.floor(C.random.uniform_like(a, 3, 4)), lambda a: 3 * a),
    "random.normal_like": Case(lambda a: a * C.random.normal_like(a, 3, 0), lambda a: 3 * a),
    "random.gumbel_like": Case(lambda a: a * C.random.gumbel_like(a, 3, 0), lambda a: 3 * a),
    "random.bernoulli_like": Case(lambda a: a * C.random.bernoulli_like(a, 1), lambda a: a),
    "random.categorical": Case(
        lambda a: a * C.expand_dims(C.random.categorical(a + np.array([0, 0, 1000])), -1), lambda a: 2 * a
    ),
    "stop_gradient": Case(C.stop_gradient, lambda a: a, values_only="it exists to have none"),
    "straight_through_impl": Case(C.straight_through_impl, np.sign, values_only="its gradient is a stand-in"),
    "assign": Case(
        lambda a: C.assign(C.parameter(M, dtype=np.float64), a),
        lambda a: a,
        whole=True,
        shared=(0,),
        values_only="no gradient flows through an assignment",
    ),
    "weighted_binary_cross_entropy": Case(
        C.weighted_binary_cross_entropy,
        lambda p, y, w: -(w / w.mean() * np.log(y * p + (1 - y) * (1 - p))).sum(),
        ((1,), (1,), (1,)),
        low=0.1,
        high=0.9,
        whole=True,
    ),
    "weighted_binary_cross_entropy with weights of one": Case(
        lambda p, y: C.weighted_binary_cross_entropy(p, y, 1),
        lambda p, y: -np.log(y * p + (1 - y) * (1 - p)).sum(),
        ((1,), (1,)),
        low=0.1,
        high=0.9,
        whole=True,
    ),
    "hierarchical_softmax_layer": Case(hierarchical, hierarchical_meaning, (V,), free=False, deferred=False),
}
