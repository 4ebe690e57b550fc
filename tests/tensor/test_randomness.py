import numpy as np
import pytest
from scipy import special, stats

import plait as C
from plait._src.engine.ir import random
from plait._src.tensor import drawing
from support.programs import compute

DISTRIBUTIONS = {
    "uniform": ({"low": -1, "high": 3}, stats.uniform(-1, 4)),
    "normal": ({"mean": 2, "scale": 3}, stats.norm(2, 3)),
    "gumbel": ({"loc": 1, "scale": 2}, stats.gumbel_r(1, 2)),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distributions(backend, name):
    (settings, law), x = DISTRIBUTIONS[name], C.input_variable(50)
    shaped = getattr(C.random, name)((100, 50), seed=1, **settings).eval()
    like = getattr(C.random, f"{name}_like")(x, seed=1, **settings).eval(np.zeros((100, 50), "f"))
    for draws in (shaped, like):
        assert (draws.shape, draws.dtype) == ((100, 50), np.float32)
        assert stats.kstest(draws.ravel(), law.cdf).pvalue > 1e-3


def test_bernoulli():
    for draws in (C.random.bernoulli(5000, mean=0.2, seed=1), C.random.bernoulli_like(np.zeros(5000), 0.2, 1)):
        values, counts = np.unique(draws.eval(), return_counts=True)
        assert values.tolist() == [0, 1]
        assert stats.binomtest(counts[1], 5000, 0.2).pvalue > 1e-3


def test_a_seed_fixes_one_series(backend):
    short, long, other = (C.random.normal(size, np.float64, seed=seed) for size, seed in [(5, 3), (10, 3), (10, 4)])
    series = long.eval()
    np.testing.assert_allclose(np.concatenate([short.eval(), short.eval()]), series, rtol=1e-12)
    assert len({*series, *other.eval()}) == 20


def test_default_options_choose_the_type():
    with C.default_options(dtype=np.float64):
        assert C.random.uniform(2).dtype == C.sqrt(2.0).dtype == np.float64


def test_dropout_acts_only_in_training(backend):
    x, ones = C.input_variable(1000, needs_gradient=True), np.ones((4, 1000), "f")
    y = C.dropout(x, 0.75, seed=5)
    np.testing.assert_array_equal(y.eval(ones), ones)
    gradient, first = y.grad({x: ones}, [x], [y.output])
    np.testing.assert_array_equal(gradient, first)
    assert set(np.unique(first)) == {0, 4}
    assert first.mean() == pytest.approx(1, abs=0.1)
    assert (y.grad({x: ones}) != first).any()


def counts_of(sample):
    return C.reduce_sum(sample, 0, keepdims=False)


def test_sampling_with_duplicates(backend):
    weights = np.array([1, 0, 3, 4], "f")
    expected = C.random_sample_inclusion_frequency(weights, 4000, True).eval()
    np.testing.assert_allclose(expected, [500, 0, 1500, 2000])
    np.testing.assert_allclose(counts_of(C.random_sample(weights, 4000, True, seed=1)).eval(), expected, rtol=0.15)


def test_sampling_without_duplicates():
    weights = np.arange(12, dtype="f")
    counts = counts_of(C.random_sample(weights, 5, False, seed=1))
    samples = np.array([counts.eval() for _ in range(600)])
    assert samples.max() == 1
    estimate = C.random_sample_inclusion_frequency(weights, 5, False).eval()
    assert estimate.sum() == pytest.approx(5)
    np.testing.assert_allclose(samples.mean(0), estimate, atol=0.07)
    assert C.random_sample_inclusion_frequency(weights, 11, False).eval().tolist() == [0] + [1] * 11


def test_nce_loss(backend):
    rng, noise, draws = np.random.default_rng(0), np.arange(1.0, 8), 4
    x, y = C.input_variable(3, np.float64), C.input_variable(7, np.float64, is_sparse=True)
    weights, biases = C.parameter((7, -1), C.normal(1, seed=1), np.float64), C.parameter(init=rng.normal(size=(7, 1)))
    loss = C.nce_loss(weights, biases, x, y, noise, draws, seed=9)
    inputs, labels = rng.normal(size=(2, 3)), [5, 0]

    scores, chances = inputs @ weights.value.T + biases.value.T, noise / noise.sum()
    priors, drawn = np.log(draws * chances), counts_of(C.random_sample(noise, draws, True, seed=9)).eval()
    on_true = -special.log_expit(scores - priors)[[0, 1], labels]
    expected = on_true + np.logaddexp(scores, priors) @ drawn - draws * chances @ priors
    np.testing.assert_allclose(loss.eval({x: inputs, y: C.Value.one_hot(labels, 7, np.float64)}), expected)


def test_hierarchical_softmax(backend):
    x, label = C.input_variable(4), C.input_variable(1)
    of_label, of_groups, of_members = C.hierarchical_softmax_layer(x, label, 6, 2)
    data = {x: np.random.default_rng(0).normal(size=(3, 4)).astype("f"), label: np.array([[0], [5], [3]], "f")}
    w = {p.name.removeprefix("hsoftmax_"): p.value for p in of_label.parameters}

    groups = special.softmax(data[x] @ w["w1"] + w["b1"], -1)
    labels = groups[..., None] * special.softmax(np.einsum("ni,gim->ngm", data[x], w["w2s"]) + w["b2s"], -1)
    np.testing.assert_allclose(of_groups.eval({x: data[x]}), groups, rtol=1e-5)
    np.testing.assert_allclose(np.stack([each.eval({x: data[x]}) for each in of_members], 1), labels, rtol=1e-5)
    np.testing.assert_allclose(of_label.eval(data).ravel(), labels.reshape(3, 6)[[0, 1, 2], [0, 5, 3]], rtol=1e-5)


@pytest.mark.parametrize(("labels", "groups"), [(5, 2), (5, 4), (7, None)])
def test_the_spare_places_of_a_hierarchical_softmax_are_no_labels(labels, groups, backend):
    x, label = C.input_variable(4), C.input_variable(1)
    of_label, _, of_members = C.hierarchical_softmax_layer(x, label, labels, groups)
    data = {x: np.ones((labels, 4)), label: np.arange(labels)[:, None]}
    np.testing.assert_allclose(of_label.eval(data).sum(), 1, rtol=1e-5)
    assert not C.splice(*of_members).eval(data[x])[:, labels:].any()
    C.check_gradients(C.log(of_label), data)
    with pytest.raises(C.DataError, match=str(labels)):
        of_label.eval({x: np.ones((1, 4)), label: [[labels]]})


def test_a_changed_dropout_rate_is_checked_when_it_is_used():
    x, data = C.input_variable(2), np.ones((1, 2), "f")
    model = C.dropout(x, 0.5)
    model.eval(data)
    model.set_attribute("dropoutRate", 1.25)
    with pytest.raises(C.ArgumentError, match=r"(?s)below 1, not 1\.25.*set_attribute"):
        model.eval(data)
    model.set_attribute("dropoutRate", 0.25)
    assert model.eval(data).tolist() == [[1, 1]]


@pytest.mark.parametrize("operation", [C.random_sample, C.random_sample_inclusion_frequency])
def test_sampling_weights_with_a_batch_axis_must_be_replaced_before_use(operation):
    weights = C.input_variable(3)
    drawn = operation(weights, 2, True)
    with pytest.raises(C.AxisError, match="one vector of weights"):
        drawn.eval(np.ones((1, 3), "f"))
    fixed = drawn.clone("share", {weights: C.constant([0, 1, 0])})
    assert C.reduce_sum(fixed * C.constant([1, 10, 100])).eval() == 20


def drawn_by(function, parameter):
    def draw(parameters, step):
        return function(random.random_key(3, step), parameters)

    return compute(draw, np.full(100_000, float(parameter)), np.array(0, np.int32))


@pytest.mark.parametrize("shape", [0.01, 0.7, 1, 3.5, 1e4])
def test_gamma_numbers_have_their_distribution(shape):
    assert stats.kstest(drawn_by(drawing.log_of_gamma, shape), stats.loggamma(shape).cdf).pvalue > 1e-3


@pytest.mark.parametrize("rate", [0, 0.3, 9.9, 10, 77, 1e6])
def test_poisson_numbers_have_their_distribution(rate):
    counts, frequencies = np.unique(drawn_by(drawing.poisson, rate), return_counts=True)
    np.testing.assert_allclose(frequencies.cumsum() / frequencies.sum(), stats.poisson(rate).cdf(counts), atol=0.005)
