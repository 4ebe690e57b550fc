"""Random weighted graphs, and the sums over their paths in plain NumPy."""

import numpy as np
from scipy.special import logsumexp

import plait as P


def random_graph(rng, states, arcs, labels):
    """Some of its weights rule paths out."""

    def logarithms(count):
        return np.where(rng.random(count) < 0.1, -np.inf, rng.normal(size=count))

    ends = rng.integers([[states], [states], [labels]], size=(3, arcs))
    return P.WeightedGraph(*ends, logarithms(arcs), logarithms(states), logarithms(states))


def by_matrices(graph, scores, leak=0.0):
    """The sum, and each label's posterior at each frame, from a matrix of transitions for each frame."""
    states = len(graph.initial)
    with np.errstate(divide="ignore"):
        jumps = np.logaddexp(np.log(np.eye(states)), np.log(leak) + graph.initial)
    terms = graph.weights + scores[:, graph.labels]
    before, after = [logsumexp(graph.initial[:, None] + jumps, 0)], [logsumexp(jumps + graph.final, 1)]
    for forwards, backwards in zip(terms, terms[::-1], strict=True):
        arrived, left = np.full((2, states), -np.inf)
        np.logaddexp.at(arrived, graph.targets, before[-1][graph.sources] + forwards)
        np.logaddexp.at(left, graph.sources, after[0][graph.targets] + backwards)
        before.append(logsumexp(arrived[:, None] + jumps, 0))
        after.insert(0, logsumexp(jumps + left, 1))
    total, posteriors = logsumexp(before[-1] + graph.final), np.zeros(scores.shape)
    for t in range(len(scores) if total > -np.inf else 0):
        shares = np.exp(before[t][graph.sources] + terms[t] + after[t + 1][graph.targets] - total)
        posteriors[t] = np.bincount(graph.labels, shares, scores.shape[1])
    return total, posteriors


def assert_sums(likelihood, scores, data, graphs, leak=0.0, tolerance=1e-9):
    """`graphs` has one for each of the sequences in `data[scores]`."""
    expected = [by_matrices(graph, x, leak) for graph, x in zip(graphs, data[scores], strict=True)]
    gradients, values = likelihood.grad(data, wrt=[scores], outputs=[likelihood.output])
    np.testing.assert_allclose(values, [total for total, _ in expected], rtol=tolerance, atol=tolerance)
    for found, (_, posteriors) in zip(gradients, expected, strict=True):
        np.testing.assert_allclose(found, posteriors, atol=tolerance, equal_nan=False)


def check_shared_graph(dtype, lengths, states, arcs, labels, leak, spread=1):
    rng = np.random.default_rng(len(lengths) + arcs)
    graph = random_graph(rng, states, arcs, labels)
    scores = P.sequence.input_variable(labels, dtype, needs_gradient=True)
    data = {scores: [rng.normal(0, spread, (length, labels)).astype(dtype) for length in lengths]}
    tolerance = 1e-9 if dtype == np.float64 else 2e-5 * spread
    assert_sums(P.graph_log_likelihood(scores, graph, leak), scores, data, [graph] * len(lengths), leak, tolerance)


def check_second_derivatives(leak, unused_score=0):
    """Of the scores and all of the graph's weights at once, against finite differences of the gradient."""
    rng = np.random.default_rng(0)
    ends = rng.integers([[5], [5], [3]], size=(3, 17))
    shapes = [(2, 3), (17,), (5,), (5,)]
    mixing, *weights = parameters = [P.parameter(init=rng.normal(size=shape), dtype=np.float64) for shape in shapes]
    x = P.sequence.input_variable(2, np.float64)
    total = P.graph_log_likelihood(
        P.splice(P.times(x, mixing), P.constant([unused_score], dtype=np.float64)),
        P.WeightedGraph(*ends, *weights),
        leak,
    )
    total = P.reduce_sum(total * total, axis=P.Axis.all_axes())
    slope = sum(P.reduce_sum(P.gradient(total, p) * rng.normal(size=p.shape)) for p in parameters)
    data = {x: [rng.normal(size=(length, 2)) for length in (4, 1, 3)]}
    for function in (total, slope):
        for parameter, gradient in function.grad(data, wrt=parameters).items():
            start, direction = parameter.value.copy(), rng.normal(size=parameter.shape)
            values = []
            for step in (1e-5, -1e-5, 0):
                parameter.value = start + step * direction
                values.append(function.eval(data).item())
            np.testing.assert_allclose((gradient * direction).sum(), (values[0] - values[1]) / 2e-5, rtol=1e-6)
