"""Random networks against their frame-by-frame meaning, and their derivatives against finite differences."""

import numpy as np
import pytest

import plait as P
from plait import kaldi
from support.nnet3_configs import DIM, RandomConfig, rows
from support.seeds import seeds


class Request:
    """A few outputs of two sequences, with the input that they need and a little more, in any order."""

    def __init__(self, seed):
        self.config, self.rng = RandomConfig(seed), np.random.default_rng(seed)
        self.network, rng = self.config.network, self.rng
        (left, right), first, stride = self.network.context, rng.integers(-6, 6), rng.integers(1, 4)
        times = np.arange(first, first + 8, stride)
        supplied = range(times[0] - left - rng.integers(8, 12), times[-1] + right + rng.integers(8, 12))
        self.outputs = {"output": rng.permutation(rows(times, 2))}
        self.inputs = {"input": rng.permutation(rows(supplied, 2))} | (
            {"ivector": rows([0], 2)} if self.config.has_ivector else {}
        )
        self.data = {name: rng.normal(size=(len(each), DIM)) for name, each in self.inputs.items()}
        self.cotangent = rng.normal(size=(len(self.outputs["output"]), 2 * DIM))

    def expected(self):
        found = np.zeros_like(self.cotangent)
        for n in (0, 1):
            frames = {t: x for (m, t, _), x in zip(self.inputs["input"], self.data["input"], strict=True) if m == n}
            self.config.feed(frames, self.data["ivector"][n] if self.config.has_ivector else None)
            for row, (m, t, _) in enumerate(self.outputs["output"]):
                if m == n:
                    found[row] = self.config.value("output", t)
        return found

    def derivatives(self, **limits):
        run = self.network.compile(self.inputs, self.outputs, **limits)
        run.forward(self.data)
        return run.backward({"output": self.cotangent})

    def slope(self, move, step):
        """Of the reference's objective, where `move(distance)` changes something by that much."""
        objectives = []
        for distance in (step, -2 * step):
            move(distance)
            objectives.append(np.vdot(self.expected(), self.cotangent))
        move(step)
        return (objectives[0] - objectives[1]) / (2 * step)


@pytest.mark.parametrize("seed", seeds(30))
def test_a_request_gives_the_frames_that_the_config_means(seed):
    request = Request(seed)
    got = request.network.compile(request.inputs, request.outputs).forward(request.data)["output"]
    np.testing.assert_allclose(got, request.expected(), rtol=1e-4, atol=1e-4, err_msg=request.config.text)


@pytest.mark.parametrize("seed", seeds(20))
def test_the_model_derivative_predicts_a_change_of_the_parameters(seed):
    request = Request(seed)
    network, (_, gradient) = request.network, request.derivatives()
    direction = request.rng.normal(size=gradient.shape)
    measured = request.slope(lambda d: network.set_parameter_vector(network.parameter_vector() + d * direction), 3e-4)
    assert gradient @ direction == pytest.approx(measured, abs=2e-3 * float(np.linalg.norm(gradient)) + 1e-4), (
        request.config.text
    )


@pytest.mark.parametrize("seed", seeds(20))
def test_the_input_derivatives_predict_a_change_of_each_input(seed):
    request = Request(seed)
    for name, derivative in request.derivatives()[0].items():
        direction, data = request.rng.normal(size=derivative.shape), request.data[name]
        measured = request.slope(lambda d, data=data, direction=direction: np.add(data, d * direction, out=data), 1e-6)
        assert np.vdot(derivative, direction) == pytest.approx(measured, rel=1e-3, abs=1e-3), request.config.text


@pytest.mark.parametrize("seed", seeds(8))
def test_limits_on_derivative_times_silence_the_frames_outside_them(seed):
    request = Request(seed)
    inputs, gradient = request.derivatives()
    np.testing.assert_array_equal(request.derivatives(min_deriv_time=-300, max_deriv_time=300)[1], gradient)
    assert not request.derivatives(min_deriv_time=300)[1].any()
    limited, times = request.derivatives(min_deriv_time=-1, max_deriv_time=4)[0]["input"], request.inputs["input"][:, 1]
    assert not limited[(times < -1) | (times > 4)].any() and inputs["input"].any()


@pytest.mark.parametrize("seed", seeds(12))
def test_the_back_ends_agree(seed, monkeypatch):
    results = []
    for backend in ("reference", "cpu"):
        monkeypatch.setenv("PLAIT_BACKEND", backend)
        inputs, gradient = Request(seed).derivatives(min_deriv_time=-4)
        results.append(np.concatenate([gradient, *(x.ravel() for x in inputs.values())]))
    np.testing.assert_allclose(*results, rtol=1e-3, atol=1e-4)


def utterance(config, length, period, extra_left, extra_right):
    """Features, an i-vector, and the outputs for them as one chunk. NaN stands for a frame that is not computable."""
    features, ivector = config.rng.normal(size=(length, DIM)).astype("f"), config.rng.normal(size=DIM).astype("f")
    (left, right), times = config.network.context, range(0, length, period)
    supplied = range(-left - extra_left, times[-1] + right + extra_right + 1)
    config.feed({t: features[np.clip(t, 0, length - 1)] for t in supplied}, ivector)
    frames = [config.value("output", t) for t in times]
    return features, ivector, np.array([np.full(2 * DIM, np.nan) if x is None else x for x in frames])


@pytest.mark.parametrize("seed", seeds(40))
def test_the_function_and_compute_give_whole_utterances(seed):
    config = RandomConfig(seed)
    period, extra_left, extra_right = (int(n) for n in config.rng.integers((1, 0, 0), (4, 5, 3)))
    features, ivectors, expected = zip(
        *(utterance(config, n, period, extra_left, extra_right) for n in (1, 17, 6)), strict=True
    )
    model = config.network.as_function(period, extra_left, extra_right)
    given = {"input": list(features), "ivector": np.array(ivectors)}
    for got, want in zip(model.eval({x: given[x.name] for x in model.arguments}), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, err_msg=config.text)

    options = {"frame_subsampling_factor": period, "extra_left_context": extra_left, "extra_right_context": extra_right}
    for frames, ivector, want in zip(features, ivectors, expected, strict=True):
        arguments = frames, ivector if config.has_ivector else None
        if np.isnan(want).any():
            with pytest.raises(P.DataError, match="not computable"):
                config.network.compute(*arguments, **options)
        else:
            np.testing.assert_allclose(config.network.compute(*arguments, **options), want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", seeds(25))
def test_any_chunking_of_a_stream_gives_the_whole_utterance(seed):
    config = RandomConfig(seed, backward_recurrences=False)
    period, length = (int(n) for n in config.rng.integers(1, (4, 40)))
    features, ivector, expected = utterance(config, length, period, 2, 0)
    model = config.network.as_function(period, 2)
    stream, standing = P.Stream(model), {x: ivector for x in model.arguments if x.name == "ivector"}
    for cuts in (np.arange(1, length), np.sort(config.rng.integers(0, length + 1, 3))):
        pieces = [stream.feed({"input": chunk} | standing) for chunk in np.split(features, cuts)]
        np.testing.assert_allclose(
            np.concatenate([*pieces, stream.finish()]), expected, rtol=1e-4, atol=1e-4, err_msg=config.text
        )


@pytest.mark.parametrize("seed", seeds(10))
def test_the_printed_form_of_a_network_means_the_same(seed):
    request = Request(seed)
    again = kaldi.from_config(request.config.text, seed)
    again.read_config("\n".join(request.network._node_lines()))
    assert again._node_lines() == request.network._node_lines()
    got = again.compile(request.inputs, request.outputs).forward(request.data)["output"]
    np.testing.assert_allclose(got, request.expected(), rtol=1e-4, atol=1e-4)
