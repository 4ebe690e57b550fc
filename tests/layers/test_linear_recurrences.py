"""MinGRU, SelectiveScan and DeltaNet, against their papers' formulas as NumPy loops."""

import traceback
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import cntk.layers
import plait as P
from plait import layers as L

rng = np.random.default_rng(0)
WIDTH, LENGTHS = 6, (5, 0, 1, 7)


def silu(x):
    return x * expit(x)


def min_gru(w, frames, h):
    for x in frames:
        gate, candidate = np.split(x @ w.W + w.b, 2)
        h = (1 - expit(gate)) * h + expit(gate) * candidate
        yield h


def selective_scan(w, frames, h):
    for x in frames:
        r, B, C = np.split(x @ w.W, [2, 5])
        step = np.logaddexp(0, r @ w.W_step + w.b_step)
        h = np.exp(-step[:, None] * np.exp(w.A_log)) * h + np.outer(step * x, B)
        yield h @ C + w.D * x


def delta_net(w, frames, initial):
    """In the papers' form, S = S alpha (I - beta k k') + beta v k', whose S is the transpose of the layer's."""
    gated = hasattr(w, "A_log")
    states = [S.T for S in np.broadcast_to(initial, (2, 3, 3))]
    for t, x in enumerate(frames):
        mixed = sum(tap * (frames[t - n] @ w.W) for n, tap in enumerate(w.taps) if n <= t)
        alphas = np.exp(-np.exp(w.A_log) * np.logaddexp(0, x @ w.W_step + w.b_step)) if gated else (1, 1)
        outputs = []
        for head, (q, k, v) in enumerate(silu(mixed).reshape(3, 2, 3).swapaxes(0, 1)):
            q, k, beta = q / np.sqrt(q @ q + 1e-6), k / np.sqrt(k @ k + 1e-6), expit(x @ w.W_beta[:, head])
            states[head] = alphas[head] * states[head] @ (np.eye(3) - beta * np.outer(k, k)) + beta * np.outer(v, k)
            read = states[head] @ q / np.sqrt(3)
            outputs.append(read / np.sqrt(np.mean(read**2) + 1e-5) * w.scale)
        yield (np.concatenate(outputs) * (silu(x @ w.W_gate) if gated else 1)) @ w.P


KINDS = {
    "MinGRU": (lambda **options: L.Recurrence(L.MinGRU(WIDTH), **options), min_gru, (WIDTH,)),
    "SelectiveScan": (lambda **options: L.SelectiveScan(WIDTH, 3, 2, **options), selective_scan, (WIDTH, 3)),
    "DeltaNet": (lambda **options: L.DeltaNet(WIDTH, 2, **options), delta_net, (2, 3, 3)),
    "gated": (lambda **options: L.DeltaNet(WIDTH, 2, gated=True, filter_size=2, **options), delta_net, (2, 3, 3)),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def applied(kind, **options):
    """The model with weights that are all unlike, its input, and a batch."""
    x = P.sequence.input_variable(WIDTH, name="x")
    model = KINDS[kind][0](**options)(x)
    for parameter in model.parameters:
        parameter.value = rng.normal(0, 0.5, parameter.shape)
    return model, x, [rng.normal(size=(n, WIDTH)).astype("f") for n in LENGTHS]


def expected(kind, model, frames, initial=0):
    weights = SimpleNamespace(**{p.name: p.value.astype("d") for p in model.parameters})
    return np.reshape(list(KINDS[kind][1](weights, frames, initial)), (-1, WIDTH))


def assert_close(found, wanted):
    assert found.shape == wanted.shape
    assert_allclose(found, wanted, rtol=1e-3, atol=2e-5)


@each_kind
def test_values(kind, backend):
    model, x, batch = applied(kind)
    for found, frames in zip(model.eval({x: batch}), batch, strict=True):
        assert_close(found, expected(kind, model, frames))


@each_kind
def test_backwards_from_a_state_for_each_sequence(kind):
    initial = P.input_variable(KINDS[kind][2])
    with P.default_options(go_backwards=True):
        model, x, batch = applied(kind, initial_state=initial)
    states = rng.normal(size=(len(batch), *initial.shape)).astype("f")
    for found, frames, state in zip(model.eval({x: batch, initial: states}), batch, states, strict=True):
        assert_close(found, expected(kind, model, frames[::-1], state)[::-1])


@each_kind
def test_gradients_with_a_learned_initial_state(kind, monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")
    initial = P.parameter(KINDS[kind][2])
    model, x, batch = applied(kind, initial_state=initial)
    assert initial in model.parameters
    P.check_gradients(model, {x: batch})


@each_kind
def test_a_saved_model_streams(kind, tmp_path):
    model, _, batch = applied(kind)
    model.save(tmp_path / "saved.model")
    stream, frames = P.Stream(P.load_model(tmp_path / "saved.model")), batch[-1]
    pieces = [stream.feed(frames[:1]), stream.feed(frames[1:5]), stream.feed(frames[5:])]
    assert_close(np.concatenate(pieces), expected(kind, model, frames))


@each_kind
def test_export(kind, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, _, batch = applied(kind)
    model.save(tmp_path / "model.onnx", P.ModelFormat.ONNX, dynamic=True)
    padded = np.stack([np.pad(frames, ((0, max(LENGTHS) - len(frames)), (0, 0))) for frames in batch], 1)
    feed = {"x": padded, "x_lengths": np.array(LENGTHS)}
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    for n, frames in enumerate(batch):
        assert_close(found[: len(frames), n], expected(kind, model, frames))


def test_a_stack_of_all_learns_a_running_mean():
    sequences = [rng.normal(size=(n, 1)).astype("f") for n in rng.integers(1, 9, 64)]
    means = [np.cumsum(frames, 0) / np.arange(1, len(frames) + 1)[:, None] for frames in sequences]
    layers = [L.Recurrence(L.MinGRU(8)), L.SelectiveScan(8, 4), L.DeltaNet(1, 2, 4, gated=True)]
    history = P.fit(L.Sequential(layers), sequences, means, learning_rate=0.02, epochs=40, progress=False)
    assert history.loss[-1] < 0.1 * history.loss[0]


def test_first_values_are_the_papers():
    scan, delta = L.SelectiveScan(100), L.DeltaNet(100, 50, gated=True)
    assert_allclose(np.exp(scan.A_log.value), np.tile(np.arange(1, 17), (100, 1)), rtol=1e-6)
    assert (scan.W_step.shape, set(scan.D.value)) == ((7, 100), {1})
    for layer in scan, delta:
        steps = np.logaddexp(0, layer.b_step.value)
        assert 0.001 <= steps.min() < 0.002 < 0.05 < steps.max() <= 0.1


def test_names_and_default_options():
    with P.default_options(dtype=np.float64, init=0.25, activation=P.relu):
        x = P.sequence.input_variable(2)
        layers = [L.SelectiveScan(2, name="scan"), L.DeltaNet(2, gated=True, name="delta"), L.Recurrence(L.MinGRU(3))]
        model = L.Sequential(layers)(x)
    assert {p.dtype for p in model.parameters} == {np.float64}
    assert set(model.scan.W.value.flat) == set(model.delta.P.value.flat) == {0.25}
    assert model([-np.ones((4, 2))])[0].min() >= 0


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: L.MinGRU(4)(P.sequence.input_variable(4)), "Recurrence"),
        (lambda: L.SelectiveScan(4)(P.sequence.input_variable(5)), "SelectiveScan"),
        (lambda: L.SelectiveScan(4)(P.input_variable(4)), "sequence"),
        (lambda: L.SelectiveScan(4, state_size=0), "state_size"),
        (lambda: L.SelectiveScan(4, initial_state=np.ones((4, 3)))(P.sequence.input_variable(4)), r"\(4, 3\)"),
        (lambda: L.DeltaNet(10, num_heads=4), "10 channels among 4 heads"),
        (lambda: L.DeltaNet((2, 2)), "one positive number"),
    ],
)
def test_mistakes(mistake, words):
    with pytest.raises(P.PlaitError, match=words) as caught:
        mistake()
    assert mistake.__code__.co_firstlineno in [frame.lineno for frame in traceback.extract_tb(caught.tb)[-2:]]


def test_cntk_has_none_of_them():
    assert {"CRF", "DeltaNet", "MinGRU", "SelectiveScan"}.isdisjoint(dir(cntk.layers))
