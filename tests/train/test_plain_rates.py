"""In `plait`, a learner with a plain rate is its paper's, on the gradient of the mean loss."""

import numpy as np
import pytest
from train.record import OPTIONS, Regression

import cntk
import plait as P

START = np.array([[0.5, -0.3], [0.2, 0.8], [-0.6, 0.17]]), np.array([0.3, -0.2])
LENGTHS = [(3, 1, 5), (1,), (2, 7, 4, 4), (6, 1), (2,), (9, 3, 1)]
MINIBATCHES = [[np.random.default_rng([step, n]).normal(size=(n, 3)) for n in ns] for step, ns in enumerate(LENGTHS)]


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")


def flat(arrays):
    return np.concatenate([np.ravel(x) for x in arrays])


def trained(make, dtype=np.float64, scale=1):
    """The parameters after ragged minibatches, each of which ends a sweep."""
    x, (w, b) = P.sequence.input_variable(3, dtype=dtype), (P.parameter(init=x.astype(dtype)) for x in START)
    trainer = P.Trainer(None, scale * P.reduce_sum(P.square(P.times(x, w) + b - 1)), make([w, b]))
    for sequences in MINIBATCHES:
        trainer.train_minibatch({x: [each.astype(dtype) for each in sequences]}, is_sweep_end=True)
    return flat([w.value, b.value])


def mean_gradient(values, sequences):
    frames = np.concatenate(sequences)
    errors = 2 * (frames @ values[:6].reshape(3, 2) + values[6:] - 1) / len(frames)
    return flat([frames.T @ errors, errors.sum(0)])


def by_paper(rule, scale=1):
    """`rule` maps the gradient, the two states and the number of the update to the step and the new states."""
    values, m, v = flat(START), 0, 0
    for t, sequences in enumerate(MINIBATCHES, 1):
        step, m, v = rule(scale * mean_gradient(values, sequences), m, v, t)
        values = values - step
    return values


def adam(g, m, v, t, rate=0.01):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return rate * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8), m, v


def adamax(g, m, v, t):
    m, v = 0.9 * m + 0.1 * g, np.maximum(0.999 * v, abs(g))
    return 0.01 / (1 - 0.9**t) * m / v, m, v


def momentum(g, m, v, t):
    m = 0.9 * m + (0.05 if t < 3 else 0.01) * g
    return m, m, v


def nesterov(g, m, v, t):
    m = 0.9 * m + 0.02 * g
    return 0.9 * m + 0.02 * g, m, v


def adagrad(g, m, v, t):
    v = v + g * g
    return 0.1 * g / np.sqrt(v), m, v


def adadelta(g, m, v, t):
    v = 0.95 * v + 0.05 * g * g
    step = g * np.sqrt(m + 1e-6) / np.sqrt(v + 1e-6)
    return step, 0.95 * m + 0.05 * step * step, v


def rmsprop(g, m, v, t):
    v = 0.9 * v + 0.1 * g * g
    return 0.01 * g / np.sqrt(v), m, v


def fsadagrad(g, m, v, t):
    v = 0.999 * v + 0.001 * g * g
    m = 0.9 * m + 0.1 * g * np.minimum(10, np.sqrt((1 - 0.999**t) / v))
    return 0.1 * m, m, v


def descend(parameters, gradients):
    return [P.assign(p, p - 0.1 * g) for p, g in zip(parameters, gradients, strict=True)]


PAPERS = {
    "sgd": (lambda p: P.sgd(p, 0.1), lambda g, m, v, t: (0.1 * g, m, v)),
    "universal": (lambda p: P.universal(descend, p), lambda g, m, v, t: (0.1 * g, m, v)),
    "momentum": (lambda p: P.momentum_sgd(p, [(2, 0.05), 0.01]), momentum),
    "nesterov": (lambda p: P.nesterov(p, 0.02, P.momentum_schedule(0.9)), nesterov),
    "adagrad": (lambda p: P.adagrad(p, 0.1), adagrad),
    "adadelta": (P.adadelta, adadelta),
    "rmsprop": (lambda p: P.rmsprop(p, 0.01), rmsprop),
    "fsadagrad": (lambda p: P.fsadagrad(p, 0.1), fsadagrad),
    "adam": (lambda p: P.adam(p, 0.01), adam),
    "adamax": (lambda p: P.adam(p, 0.01, adamax=True), adamax),
    "distributed": (lambda p: P.data_parallel_distributed_learner(P.adam(p, 0.01)), adam),
    "schedule": (
        lambda p: P.adam(p, P.learning_parameter_schedule([0.1, 0.01])),
        lambda g, m, v, t: adam(g, m, v, t, 0.1 if t == 1 else 0.01),
    ),
}


@pytest.mark.parametrize("name", PAPERS)
def test_matches_the_paper(name):
    make, rule = PAPERS[name]
    np.testing.assert_allclose(trained(make), by_paper(rule), rtol=1e-6)


@pytest.mark.parametrize("scale", [1, 1e-8])
def test_compiled_adam_matches_the_paper_even_where_epsilon_matters(scale, monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    values = trained(lambda p: P.adam(p, 0.01), np.float32, scale)
    np.testing.assert_allclose(values, by_paper(adam, scale), atol=3e-7)


PEERS = {
    "SGD": (lambda p, **o: P.sgd(p, 0.1, **o), {"lr": 0.1}),
    "SGD with momentum": (lambda p, **o: P.momentum_sgd(p, 0.02, 0.8, **o), {"lr": 0.02, "momentum": 0.8}),
    "SGD with Nesterov's": (lambda p, **o: P.nesterov(p, 0.02, **o), {"lr": 0.02, "momentum": 0.9, "nesterov": True}),
    "Adagrad": (lambda p, **o: P.adagrad(p, 0.1, **o), {"lr": 0.1}),
    "Adadelta": (lambda p, **o: P.adadelta(p, rho=0.9, **o), {}),
    "RMSprop": (lambda p, **o: P.rmsprop(p, 0.01, 0.99, **o), {}),
    "Adam": (lambda p, **o: P.adam(p, 1e-3, **o), {}),
    "Adamax": (lambda p, **o: P.adam(p, 2e-3, adamax=True, **o), {}),
}


@pytest.mark.parametrize("clipping", [None, "value", "norm"])
@pytest.mark.parametrize("name", PEERS)
def test_matches_pytorch(name, clipping):
    torch = pytest.importorskip("torch")
    make, settings = PEERS[name]
    l2 = 0.1 if clipping else 0
    w, b = (torch.tensor(x, requires_grad=True) for x in START)
    optimizer = getattr(torch.optim, name.split()[0])([w, b], weight_decay=l2, **settings)
    for sequences in MINIBATCHES:
        optimizer.zero_grad()
        (torch.tensor(np.concatenate(sequences)) @ w + b - 1).square().sum(1).mean().backward()
        for parameter in (w, b) if clipping else ():
            getattr(torch.nn.utils, f"clip_grad_{clipping}_")(parameter, 1.5)
        optimizer.step()
    options = {
        "l2_regularization_weight": l2,
        "gradient_clipping_threshold_per_sample": 1.5 if clipping else np.inf,
        "gradient_clipping_with_truncation": clipping != "norm",
    }
    np.testing.assert_allclose(trained(lambda p: make(p, **options)), flat([w.detach(), b.detach()]), atol=1e-6)


def test_l1_leaves_exact_zeros_in_sgd():
    w = P.parameter(init=np.array([1, 0.01]))
    P.sgd([w], 0.1, l1_regularization_weight=0.5).update({w: [0, 0]}, 4)
    assert w.value.tolist() == pytest.approx([0.95, 0], abs=0)


CALLS = {
    "sgd": (),
    "momentum_sgd": (0.9,),
    "nesterov": (0.9,),
    "adagrad": (),
    "adadelta": (),
    "rmsprop": (0.9, 1.5, 0.6, 0.05, 0.01),
    "fsadagrad": (0.9,),
    "adam": (0.9,),
}
UNITS = [
    (P.learning_parameter_schedule_per_sample(0.01), {}),
    (P.learning_rate_schedule(0.1, P.UnitType.minibatch), {}),
    (0.1, {"minibatch_size": P.IGNORE}),
    (0.1, {"use_mean_gradient": True}),
    (0.1, OPTIONS["sized and penalized"]),
]


@pytest.mark.parametrize("name", CALLS)
def test_a_stated_unit_gives_cntks_learner(name):
    def run(module, rate, options):
        return Regression(lambda p: getattr(module, name)(p, rate, *CALLS[name], **options)).train(range(3))

    for rate, options in UNITS:
        assert run(P, rate, options) == run(cntk, rate, options)


@pytest.mark.parametrize("settings", [(0.9, True), (P.momentum_as_time_constant_schedule(9),)])
def test_a_stated_gain_or_time_constant_keeps_its_meaning(settings):
    expected = trained(lambda p: cntk.momentum_sgd(p, 0.1, *settings))
    np.testing.assert_array_equal(trained(lambda p: P.momentum_sgd(p, 0.1, *settings)), expected)


@pytest.mark.parametrize(
    "rate, step",
    [
        (0.5, 0.5),
        (P.learning_parameter_schedule_per_sample(0.5), 0.5),
        (P.learning_parameter_schedule(0.5, minibatch_size=2), 0.25),
        (P.learning_rate_schedule(0.5, P.UnitType.minibatch), 0.0625),
    ],
)
def test_a_new_rate_has_its_own_meaning_also_after_a_checkpoint(rate, step):
    w = P.parameter(1)
    learner, resumed = P.adam([w], 1), P.adam([w], 1)
    learner.update({w: [3]}, 8)
    learner.reset_learning_rate(rate)
    learner.update({w: [3]}, 8)
    resumed.restore_from_checkpoint(learner.create_checkpoint())
    resumed.update({w: [3]}, 8)
    assert w.value == pytest.approx(-1 - 2 * step, rel=1e-5)


def test_rmsprop_takes_all_its_step_sizes_or_none():
    for options in {"inc": 1.2}, {"need_ave_multiplier": True}:
        with pytest.raises(P.PlaitError, match="all of inc, dec, max and min"):
            P.rmsprop([P.parameter(1)], 0.1, **options)
