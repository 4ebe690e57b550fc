"""What recordings cannot show: behaviour that is random, and sizes that take another route."""

import numpy as np
import pytest

from plait import kaldi
from plait._src.kaldi.training.updates import approach_orthonormal


def network(settings, dim):
    return kaldi.from_config(
        f"""input-node name=input dim={dim}
        component name=c type={settings}
        component-node name=c component=c input=input
        output-node name=output input=c"""
    )


def compiled(net, sequences=1, frames=1, training=True):
    indexes = np.array([(n, t, 0) for n in range(sequences) for t in range(frames)])
    return net.compile({"input": indexes}, {"output": indexes}, training=training)


def mask(settings, dim, sequences=200, frames=20, training=True):
    run = compiled(network(settings, dim), sequences, frames, training)
    return run.forward({"input": np.ones((sequences * frames, dim))})["output"].reshape(sequences, frames, -1)


@pytest.mark.parametrize(
    ("settings", "values", "mean", "in_test_mode"),
    [
        ("DropoutComponent dim=6 dropout-proportion=0.25", {0, 1}, 0.75, 0.75),
        ("DropoutMaskComponent output-dim=3 dropout-proportion=0.25", {0, 1}, 0.75, 0.75),
        ("DropoutMaskComponent output-dim=3 dropout-proportion=0.25 continuous=true", None, 1, 1),
        ("GeneralDropoutComponent dim=6 dropout-proportion=0.5", {0, 2}, 1, 1),
        ("GeneralDropoutComponent dim=6 dropout-proportion=0.25 continuous=true", None, 1, 1),
        ("GeneralDropoutComponent dim=6 specaugment-max-proportion=0.5 specaugment-max-regions=2", {0, 1}, 0.75, 1),
        ("SpecAugmentTimeMaskComponent dim=6 zeroed-proportion=0.25 time-mask-max-frames=4", {0, 1}, 0.75, 1),
    ],
)
def test_masks_have_the_right_values_and_average(settings, values, mean, in_test_mode):
    drawn = mask(settings, 6)
    if values:
        assert set(np.unique(drawn)) == values
    else:
        assert (drawn.min(), drawn.max()) == pytest.approx((0.5, 1.5), abs=0.01)
    assert drawn.mean() == pytest.approx(mean, abs=0.05)
    assert (mask(settings, 6, training=False) == in_test_mode).all()


def test_what_masks_share():
    per_frame = mask("DropoutComponent dim=4 dropout-proportion=0.5 dropout-per-frame=true", 4)
    assert not per_frame.std(2).any() and per_frame.std(1).any()
    periods = mask("GeneralDropoutComponent dim=4 block-dim=2 time-period=10", 4).reshape(200, 2, 10, 2, 2)
    assert [bool(periods.std(axis).any()) for axis in range(5)] == [True, True, False, False, True]
    gates = mask("DropoutMaskComponent output-dim=3 dropout-proportion=0.4", 4)
    assert gates[..., :2].any(2).all()


@pytest.mark.parametrize(
    ("name", "slopes", "term"),
    [
        ("Sigmoid", [0.01, 0.2, 0.2], [1 - 2 / (1 + np.exp(-2)), 0, 0]),
        ("Tanh", [0.1, 0.3, 0.3], [-np.tanh(2), 0, 0]),
        ("RectifiedLinear", [0.01, 0.5, 0.99], [1, 0, -1]),
    ],
)
def test_self_repair_moves_only_saturated_units_in_half_of_the_minibatches(backend, name, slopes, term):
    net = network(f"{name}Component dim=3 self-repair-scale=0.01", 3)
    net._components["c"].count, net._components["c"].deriv_avg = 100.0, np.float32(slopes)
    run, found = compiled(net), []
    for _ in range(40):
        run.forward({"input": np.full((1, 3), 2)})
        found.append(run.backward({"output": np.zeros((1, 3))})[0]["input"][0])
    repaired = [row for row in found if row.any()]
    assert 10 < len(repaired) < 30
    np.testing.assert_allclose(repaired, np.tile(term, (len(repaired), 1)) * 0.02, rtol=1e-5)


def test_an_lstm_repairs_its_gates_in_every_minibatch():
    net = network("LstmNonlinearityComponent cell-dim=1 param-stddev=0 self-repair-scale=0.01", 5)
    cell = net._components["c"]
    cell.count, cell.deriv_avg[:, 0] = 10.0, [0.2, 0.2, 0.1, 0.2, 0.5]
    run = compiled(net)
    run.forward({"input": np.ones((1, 5))})
    np.testing.assert_allclose(
        run.backward({"output": np.zeros((1, 2))})[0]["input"], [[0, 0, -0.01 * np.tanh(1), 0, 0]], rtol=1e-5
    )


def test_clipping_repairs_by_turning_the_derivative_towards_zero_input():
    net = network("ClipGradientComponent dim=2 norm-based-clipping=true clipping-threshold=1", 2)
    net._components["c"].clipped, net._components["c"].count = 5, 10
    run, found = compiled(net), set()
    for _ in range(20):
        run.forward({"input": [[0, 3]]})
        found.add(tuple(run.backward({"output": [[4, 0]]})[0]["input"][0].astype(float).round(4)))
    assert found == {(1, 0), (0.7071, -0.7071)}


def test_clipping_by_element_sees_each_node_apart(backend):
    net = network("ClipGradientComponent dim=2 clipping-threshold=1", 2)
    net.read_config("component-node name=d component=c input=input\noutput-node name=output input=Sum(c, d)")
    run = compiled(net)
    run.forward({"input": [[0, 3]]})
    assert run.backward({"output": [[-4, 0.75]]})[0]["input"].tolist() == [[-2, 1.5]]


def test_a_large_permutation_and_its_derivative(backend):
    order = np.random.default_rng(0).permutation(1100)
    run = compiled(network(f"PermuteComponent column-map={','.join(map(str, order))}", 1100), frames=2)
    x = np.arange(2200).reshape(2, 1100)
    np.testing.assert_array_equal(run.forward({"input": x})["output"], x[:, order])
    np.testing.assert_array_equal(run.backward({"output": x[:, order]})[0]["input"], x)


def test_many_blocks():
    net = network("BlockAffineComponent input-dim=40 output-dim=60 num-blocks=20", 40)
    weights, bias = net._components["c"].parameters()
    x = np.random.default_rng(0).normal(size=(3, 40))
    expected = np.einsum("nbi,boi->nbo", x.reshape(3, 20, 2), weights.reshape(20, 3, 2)).reshape(3, 60) + bias
    np.testing.assert_allclose(net.compute(x), expected, atol=1e-5)


def test_a_tiny_scale_is_raised_and_still_learns():
    net = network("ScaleAndOffsetComponent dim=3", 3)
    net.set_parameter_vector([0, -1e-6, 2, 0, 0, 0])
    run = compiled(net)
    np.testing.assert_allclose(run.forward({"input": [[1, 2, 3]]})["output"], [[1e-4, -2e-4, 6]])
    np.testing.assert_allclose(run.backward({"output": [[1, 1, 1]]})[1], [1, 2, 3, 1, 1, 1])


@pytest.mark.parametrize(
    "settings", ["PnormComponent input-dim=4 output-dim=2", "NormalizeComponent dim=4 add-log-stddev=true"]
)
def test_a_row_of_zeros_has_finite_derivatives(backend, settings):
    run = compiled(network(settings, 4))
    y = run.forward({"input": np.zeros((1, 4))})["output"]
    assert np.isfinite(y).all() and np.isfinite(run.backward({"output": np.ones_like(y)})[0]["input"]).all()


@pytest.mark.parametrize(("shape", "length"), [((4, 30), 1), ((30, 4), 2), ((4, 30), -1)])
def test_the_orthonormal_constraint_converges(shape, length):
    weights = np.random.default_rng(0).normal(size=shape).astype(np.float32) * abs(length) / 30**0.5
    for _ in range(20):
        approach_orthonormal(weights, length)
    lengths = np.linalg.svd(weights, compute_uv=False)
    np.testing.assert_allclose(lengths, length if length > 0 else lengths[0], rtol=1e-4)
