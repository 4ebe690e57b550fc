"""The operations along and between dynamic axes, and the criteria of whole sequences."""

import itertools

import numpy as np
from operations.case import Case
from scipy import special

import plait as C
from plait import sequence as S
from support.weighted_graphs import by_matrices

V = (2,)
FLAGS = [np.array(flags, float) for flags in ([1, 0, 1], [1], [0, 1, 1, 0])]
LABELS = [
    np.eye(3)[tokens] * np.array(marks)[:, None]
    for tokens, marks in [([0, 0, 1], [2, 1, 2]), ([1], [2]), ([1] * 4, [2, 1, 2, 1])]
]
TOKENS = [np.array([0.0, 1, 1]), np.array([0.0]), np.array([1.0, 0, 1, 1])]
GRAPH = C.WeightedGraph([0, 0, 1, 1], [0, 1, 1, 0], [0, 1, 0, 1], [0.5, -1, 0, 2], final=[-1, 0])
GAINS, ONE_GROUP = np.array([[3.0], [0], [7]]), np.ones((3, 1))


def along(build, meaning, shapes=(V,), frames=(0,), **settings):
    return Case(build, meaning, shapes, frames=frames, **settings)


def flagged(build, meaning):
    return along(build, lambda x, flags: meaning(x, flags != 0), (V, ()), (0, 1), given={1: FLAGS})


def padded(sequences, value):
    return np.array([np.pad(x, [(0, 4 - len(x)), (0, 0)], constant_values=value) for x in sequences])


def recurrence(x, weights):
    state = C.placeholder()
    new = C.tanh(x + C.times(S.past_value(state), weights))
    return new.replace_placeholders({state: new.output})


def recurrence_meaning(x, weights):
    return list(itertools.accumulate(x, lambda h, frame: np.tanh(frame + h @ weights), initial=np.zeros(2)))[1:]


def lstm_meaning(x, packed):
    w, r, biases = packed.ravel()[:16].reshape(8, 2), packed.ravel()[16:32].reshape(8, 2), packed.ravel()[32:]
    h, c, outputs = np.zeros(2), 0, []
    for frame in x:
        i, f, g, o = np.split(w @ frame + r @ h + biases[:8] + biases[8:], 4)
        c = special.expit(f) * c + special.expit(i) * np.tanh(g)
        outputs.append(h := special.expit(o) * np.tanh(c))
    return outputs


def ctc_meaning(all_scores, all_labels):
    """By listing every path. Class 2 is the blank."""
    total = 0
    for scores, labels in zip(all_scores, all_labels, strict=True):
        chances, tokens = special.softmax(scores, 1), labels[labels.max(1) == 2].argmax(1).tolist()
        paths = itertools.product(range(3), repeat=len(scores))
        spelling = [path for path in paths if [k for k, _ in itertools.groupby(path) if k != 2] == tokens]
        total -= np.log(sum(chances[range(len(path)), path].prod() for path in spelling))
    return total


def transducer_meaning(scores, tokens):
    """Cell by cell. Class 2 is the blank."""
    chances, reached = special.softmax(scores, 2), np.zeros((len(scores) + 1, len(tokens) + 2))
    reached[0, 0] = 1
    for t, u in np.ndindex(len(scores), len(tokens) + 1):
        reached[t + 1, u] += reached[t, u] * chances[t, u, 2]
        reached[t, u + 1] += reached[t, u] * chances[t, u, int(tokens[u])] if u < len(tokens) else 0
    return -np.log(reached[-1, -2])


def of_transcripts(loss, meaning, shape):
    """The transcript is all of a sequence's labels but the last."""
    return along(
        lambda scores, labels: loss(scores, S.slice(labels, 0, -1), 2),
        lambda scores, labels: meaning(scores, labels[:-1]),
        (shape, ()),
        (0, 1),
        given={1: TOKENS},
    )


def edits(a, b):
    if not (a and b):
        return len(a) + len(b)
    return min(edits(a[1:], b[1:]) + (a[0] != b[0]), edits(a[1:], b) + 1, edits(a, b[1:]) + 1)


def ndcg(scores, gains):
    discounts = 1 / np.log(2 + np.arange(len(scores)))
    return gains[np.argsort(-scores)] @ discounts / (np.sort(gains)[::-1] @ discounts)


def ranking(build, meaning, **settings):
    return Case(build, meaning, ((1,),) * 3, whole=True, given={1: GAINS, 2: ONE_GROUP}, **settings)


def bags(weights, ids):
    return C.times(weights, C.one_hot(ids, 3), 1, C.TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK)


CASES = {
    "sequence.past_value": along(
        lambda x, start: S.past_value(x, start, 2), lambda x, start: np.vstack([start, start, x])[: len(x)], (V, V)
    ),
    "sequence.past_value in a cycle": along(recurrence, recurrence_meaning, (V, (2, 2)), shared=(1,), deferred=False),
    "sequence.future_value": along(S.future_value, lambda x, end: np.vstack([x[1:], end]), (V, V), shared=(1,)),
    "sequence.delay": along(lambda x: S.delay(x, 7, -1), lambda x: np.vstack([x[1:], [7, 7]])),
    "sequence.is_first": along(S.is_first, lambda x: np.arange(len(x)) == 0),
    "sequence.is_last": along(S.is_last, lambda x: np.arange(len(x)) == len(x) - 1),
    "sequence.first": along(S.first, lambda x: x[0]),
    "sequence.last": along(S.last, lambda x: x[-1]),
    "sequence.slice": along(lambda x: S.slice(x, 1, 0), lambda x: x[1:]),
    "sequence.reduce_sum": along(S.reduce_sum, lambda x: x.sum(0)),
    "sequence.reduce_max": along(S.reduce_max, lambda x: x.max(0)),
    "sequence.softmax": along(S.softmax, lambda x: special.softmax(x, 0)),
    "sequence.broadcast_as": along(lambda x, y: S.broadcast_as(y, x), lambda x, y: y + 0 * x, (V, V)),
    "sequence.where": flagged(lambda x, f: S.where(f) * S.gather(x, f), lambda x, f: np.argwhere(f) * x[f]),
    "sequence.gather": flagged(S.gather, lambda x, f: x[f]),
    "sequence.scatter": flagged(lambda x, f: S.scatter(S.gather(x, f), f), lambda x, f: x * f[:, None]),
    "sequence.unpack": along(lambda x: S.unpack(x, 0.5, no_mask_output=True), lambda x: padded(x, 0.5), whole=True),
    "reconcile_dynamic_axes": along(lambda x, y: C.reconcile_dynamic_axes(y, x), lambda x, y: y + 0 * x, (V, V)),
    "to_sequence": Case(C.to_sequence, lambda x, n: x[: int(n)], ((4, 2), ()), given={1: np.array([2.0, 4, 1])}),
    "to_sequence_like": along(lambda x, y: C.to_sequence_like(y, x), lambda x, y: y[: len(x)], (V, (4, 2))),
    "unpack_batch": Case(C.unpack_batch, lambda x: x, whole=True),
    "to_batch": Case(C.to_batch, lambda x: x, whole=True, shared=(0,)),
    "reduce_mean over all frames": along(
        lambda x: C.reduce_mean(x, C.Axis.all_axes()), lambda x: np.concatenate(x).mean(), whole=True
    ),
    "times over sparse frames": along(
        bags, lambda weights, ids: weights.T @ np.eye(3)[ids.astype(int)], (V, ()), (0, 1), low=0, high=3
    ),
    "optimized_rnnstack": along(
        lambda x, w: C.optimized_rnnstack(x, w, 2, 1), lstm_meaning, (V, (24, 2)), shared=(1,), low=-1, high=1
    ),
    "labels_to_graph": along(C.labels_to_graph, lambda x: x),
    "forward_backward": along(
        lambda scores, labels: C.forward_backward(C.labels_to_graph(labels), scores, 2),
        ctc_meaning,
        ((3,), (3,)),
        (0, 1),
        whole=True,
        given={1: LABELS},
    ),
    "ctc_loss": of_transcripts(C.ctc_loss, lambda x, ids: ctc_meaning([x], [2 * np.eye(3)[ids.astype(int)]]), (3,)),
    "graph_log_likelihood": along(
        lambda x: C.graph_log_likelihood(x, GRAPH, leak=0.1), lambda x: by_matrices(GRAPH, x, 0.1)[0]
    ),
    "transducer_loss": of_transcripts(C.transducer_loss, transducer_meaning, (4, 3)),
    "edit_distance_error": along(
        C.edit_distance_error,
        lambda a, b: sum(edits(x.argmax(1).tolist(), y.argmax(1).tolist()) for x, y in zip(a, b, strict=True)),
        ((3,), (3,)),
        (0, 1),
        whole=True,
    ),
    "ndcg_at_1": ranking(C.ndcg_at_1, lambda scores, gains, _: 300 * gains[scores.argmax(), 0] / gains.max()),
    "lambda_rank": ranking(
        C.lambda_rank,
        lambda scores, gains, _: 300 * (1 - ndcg(scores[:, 0], gains[:, 0])),
        values_only="its gradient is a smooth stand-in",
    ),
}
