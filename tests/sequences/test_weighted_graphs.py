"""The sum over the paths of a weighted graph."""

import itertools

import numpy as np
import pytest

import plait as P
from support.weighted_graphs import assert_sums, by_matrices, check_second_derivatives, check_shared_graph, random_graph


def scores_of(labels, dtype=np.float64):
    return P.sequence.input_variable(labels, dtype, needs_gradient=True)


def test_the_sum_is_that_of_every_path_listed():
    rng = np.random.default_rng(0)
    graph, frames, scores = random_graph(rng, 3, 8, 4), rng.normal(size=(4, 4)), scores_of(4)
    total = 0
    for path in map(list, itertools.product(range(8), repeat=4)):
        if (graph.targets[path[:-1]] == graph.sources[path[1:]]).all():
            ends = graph.initial[graph.sources[path[0]]] + graph.final[graph.targets[path[-1]]]
            total += np.exp(ends + graph.weights[path].sum() + frames[range(4), graph.labels[path]].sum())
    assert total > 0 and np.isclose(by_matrices(graph, frames)[0], np.log(total))
    assert np.isclose(P.graph_log_likelihood(scores, graph).eval([frames]), np.log(total))


@pytest.mark.parametrize(
    ("dtype", "lengths", "states", "arcs", "labels", "leak"),
    [
        (np.float64, (5,), 4, 12, 3, 0.0),
        (np.float64, (3, 0, 1, 6), 19, 70, 17, 0.1),
        (np.float32, (4,) * 20 + (7, 2, 9), 35, 150, 33, 0.0),
        (np.float32, (3,) * 37, 16, 40, 16, 0.01),
        (np.float64, (2, 0), 1, 1, 1, 0.0),
        (np.float64, (2, 0), 3, 0, 2, 0.0),
    ],
)
@pytest.mark.parametrize("threads", ["1", "3"])
def test_a_shared_graph(backend, monkeypatch, threads, dtype, lengths, states, arcs, labels, leak):
    monkeypatch.setenv("PLAIT_THREADS", threads)
    check_shared_graph(dtype, lengths, states, arcs, labels, leak)


@pytest.mark.parametrize("leak", [0.0, 0.2])
def test_a_graph_for_each_sequence(backend, leak):
    rng, scores, own = np.random.default_rng(1), scores_of(5), P.WeightedGraphInput(dtype=np.float64)
    likelihood = P.graph_log_likelihood(scores, own, leak)
    for sizes in ([(3, 9), (7, 30), (1, 2)], [(1, 1), (1, 1), (1, 0)], [(1, 3), (1, 2), (1, 4)], [(4, 1)] * 3):
        graphs = [random_graph(rng, states, arcs, 5) for states, arcs in sizes]
        data = {scores: [rng.normal(size=(length, 5)) for length in (4, 6, 0)]} | own.data(graphs)
        assert_sums(likelihood, scores, data, graphs, leak)


@pytest.mark.parametrize("leak", [0.0, 0.1])
def test_derivatives_nest(backend, leak):
    check_second_derivatives(leak)


def test_derivatives_nest_where_only_faint_paths_count(backend):
    check_second_derivatives(0.0, unused_score=900)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spread", [15, 40, 400])
def test_scores_whose_exponentials_underflow(backend, dtype, spread):
    check_shared_graph(dtype, (6, 3) * 9, 30, 70, 12, 0.0, spread)


def test_weights_may_be_computed_for_each_sequence(backend):
    rng, scores, weights = np.random.default_rng(2), scores_of(3), P.input_variable(9, np.float64)
    ends, values = rng.integers(3, size=(3, 9)), rng.normal(size=(2, 9))
    likelihood = P.graph_log_likelihood(scores, P.WeightedGraph(*ends, weights))
    data = {scores: list(rng.normal(size=(2, 4, 3))), weights: values}
    assert_sums(likelihood, scores, data, [P.WeightedGraph(*ends, row) for row in values])


def test_a_path_that_is_hopeless_until_the_end_still_counts(backend):
    """Scaled probabilities would lose it: the other state leads by e^3000, and cannot end."""
    graph = P.WeightedGraph([0, 1], [0, 1], [0, 1], initial=[0, 0], final=[-np.inf, 0])
    scores = scores_of(2, np.float32)
    data = {scores: [np.tile(np.float32([0, -30]), (100, 1))]}
    assert_sums(P.graph_log_likelihood(scores, graph), scores, data, [graph], tolerance=1e-6)


@pytest.mark.parametrize("mask", [-np.inf, -1e30])
def test_masked_scores_make_no_nan(backend, mask):
    rng, scores = np.random.default_rng(3), scores_of(4, np.float32)
    graph, frames = random_graph(rng, 6, 30, 4), rng.normal(size=(5, 4)).astype("f")
    frames[:, :2] = mask
    assert_sums(P.graph_log_likelihood(scores, graph), scores, {scores: [frames]}, [graph], tolerance=1e-5)


def test_a_nan_is_not_hidden(backend):
    likelihood = P.graph_log_likelihood(scores_of(2), P.WeightedGraph([0, 0], [0, 0], [0, 1]))
    assert np.isnan(likelihood.eval([np.array([[0, 0], [np.nan, 0], [0, 0]])])).all()


def test_it_is_saved(tmp_path):
    rng, scores, own = np.random.default_rng(4), scores_of(4), P.WeightedGraphInput(dtype=np.float64)
    graph, frames = random_graph(rng, 5, 20, 4), rng.normal(size=(3, 4))
    (P.graph_log_likelihood(scores, graph, 0.1) - P.graph_log_likelihood(scores, own)).save(tmp_path / "loss.model")
    data = {x.name: value for x, value in own.data([graph]).items()} | {"": [frames]}
    loaded = P.load_model(tmp_path / "loss.model")
    found = loaded.eval({x: data[x.name] for x in loaded.arguments})
    assert np.isclose(found, by_matrices(graph, frames, 0.1)[0] - by_matrices(graph, frames)[0])


def test_a_shared_graph_and_its_gradient_have_routines():
    rng, scores = np.random.default_rng(5), scores_of(7, np.float32)
    likelihood = P.graph_log_likelihood(scores, random_graph(rng, 11, 997, 7))
    schedule = P.debugging.explain(P.gradient(likelihood, scores))
    assert "997 arcs by target" in schedule and "997 arcs by source" in schedule and "997 arcs by label" in schedule


def test_a_label_without_a_score_is_reported_at_the_users_line(backend):
    likelihood = P.graph_log_likelihood(scores_of(2), P.WeightedGraph([0, 0], [0, 0], [0, 2]))
    with pytest.raises(ValueError, match=r"label 2, and there are 2 scores\s+at test_weighted_graphs"):
        likelihood.eval([np.zeros((3, 2))])


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (([0, 1], [1], [0, 0]), "equally many"),
        (([0], [-1], [0]), "the targets must be from 0"),
        (([0], [0], [0.5]), "the labels must be a list of integers"),
        (([0], [0], [0], [np.nan]), "not NaN"),
        (([0], [3], [0], None, [0, 0]), "the graph has 4 states"),
    ],
)
def test_mistakes_in_a_graph(arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        P.WeightedGraph(*arguments)


def test_the_weights_of_an_input_are_never_cut_to_integers():
    scores, own = P.sequence.input_variable(1), P.WeightedGraphInput(dtype=np.int32)
    graphs = (P.WeightedGraph([0], [0], [0], [weight]) for weight in (0.5, -0.25))
    data = {scores: [np.zeros((2, 1))] * 2} | own.data(graphs)
    np.testing.assert_allclose(P.graph_log_likelihood(scores, own).eval(data), [1, -0.5], atol=1e-6)
