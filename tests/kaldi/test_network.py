"""Configs, descriptors, requests and their errors, on small networks whose values can be worked out by hand."""

import copy

import numpy as np
import pytest

import plait as P
from plait import kaldi
from support.nnet3_configs import RandomConfig, rows

INPUT = "input-node name=input dim=1\n"
COPY = "component name=copy type=NoOpComponent dim=1\n"
TDNN = """
input-node name=input dim=3
component name=first type=TdnnComponent input-dim=3 output-dim=5 time-offsets=-1,0,1
component name=norm type=BatchNormComponent dim=5
component name=squash type=TanhComponent dim=5
component name=second type=TdnnComponent input-dim=5 output-dim=2 time-offsets=-3,0,3
component-node name=first component=first input=input
component-node name=norm component=norm input=first
component-node name=squash component=squash input=norm
component-node name=second component=second input=squash
output-node name=output input=second
"""


def reading(descriptor):
    return kaldi.from_config(f"{INPUT}output-node name=output input={descriptor}")


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("Offset(Offset(input, 2), -2)", "input"),
        ("Offset( Append(input,Offset(input,1,2)) ,+3)", "Append(Offset(input, 3), Offset(input, 4, 2))"),
        ("Sum(input, input, input)", "Sum(input, Sum(input, input))"),
        ("Scale(2, Round(Scale(.25, input), 3))", "Round(Scale(0.5, input), 3)"),
        ("Offset(IfDefined(Sum(input, Const(0, 1))), 1)", "IfDefined(Sum(Offset(input, 1), Const(0, 1)))"),
        ("Scale(-1, Failover(input, input))", "Failover(Scale(-1, input), Scale(-1, input))"),
        ("Scale(0.123456789, input)", "Scale(0.12345679, input)"),
    ],
)
def test_descriptors_print_in_normal_form(written, printed):
    assert reading(written)._node_lines()[-1] == f"output-node name=output input={printed} objective=linear"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (INPUT + "output-node name=output input=inptu", "(?s)config:2.*named 'inptu'.*Did you mean 'input'"),
        (INPUT + "output-node name=output input=Append(-1,0,1)", "xconfig"),
        (INPUT + "output-node name=output input=Offset(input, 1", "its end in place of '\\)'"),
        (INPUT + "output-node name=output input=Round(input, 0)", "whole number from 1"),
        (INPUT + "output-node name=output input=Sum(input, Const(1, 2))", r"dimensions \[1, 2\]"),
        (INPUT + "output-node name=output input=Switch(Sum(input, input), input)", "Switch cannot contain"),
        (INPUT + "output-node name=output input=" + "IfDefined(" * 200 + "input" + ")" * 200, "at most 128 deep"),
        (INPUT + "output-node name=output input=input colour=red", "'colour' has no meaning"),
        (INPUT + INPUT, "already defined at config:1"),
        (INPUT, "no output-node"),
        (INPUT + "dim-range-node name=part input-node=input dim-offset=1 dim=1", "no range 1:2"),
        (INPUT + "component-node name=y component=missing input=input", "no component is named 'missing'"),
        (INPUT + COPY + "component-node name=y component=copy input=Append(input, input)", "takes 1 columns.* has 2"),
        ("relu-renorm-layer name=tdnn1 dim=24", "xconfig"),
    ],
)
def test_a_mistake_in_a_config_is_named(text, message):
    with pytest.raises(P.DataError, match=message):
        kaldi.from_config(text)


def test_a_config_as_people_save_it_gives_the_same_network():
    untidy = "\ufeff" + TDNN.replace(" ", " \t").replace("\n", "  # note\r\n\r\n")
    np.testing.assert_array_equal(*(kaldi.from_config(text).parameter_vector() for text in (TDNN, untidy)))


def test_the_first_of_a_repeated_key_counts():
    with pytest.warns(UserWarning, match="config:1: 'dim' is given twice"):
        network = kaldi.from_config("input-node name=input dim=2 dim=3\noutput-node name=output input=input")
    assert network.inputs == {"input": 2}


def test_nested_rounding_has_kaldis_modulus_and_so_notices_its_chunks():
    network = reading("Round(Round(input, 3), 2)")
    assert network.modulus == 2
    got = network.compute(np.arange(12)[:, None], frames_per_chunk=4)
    assert got.ravel().tolist() == [0] * 4 + [4] * 4 + [8] * 4


def test_pooling_utterances_of_many_lengths_takes_few_programs(recorded):
    network = kaldi.load("speaker.raw")
    runs = [network.compile({"input": rows(range(n))}, {"output": rows([0])}) for n in range(150, 250, 7)]
    assert len({id(run._programs) for run in runs}) == 1


def test_the_function_takes_other_layers_outputs_and_names_every_node():
    network, frames = kaldi.from_config(TDNN), np.random.default_rng(0).normal(size=(9, 3)).astype("f")
    network.read_config(
        "component name=same type=NoOpComponent dim=2\ncomponent-node name=same component=same input=second\n"
        "output-node name=output input=same"
    )
    x = P.sequence.input_variable(3)
    model = network.as_function(2).clone("freeze")(P.tanh(x))
    expected = network.compute(np.tanh(frames), frame_subsampling_factor=2)
    assert not model.parameters
    for name in ("second", "same", "output"):
        np.testing.assert_allclose(model.find_by_name(name, -1).eval([frames])[0], expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda network: network.as_function(output="sqash"), "Did you mean 'squash'"),
        (lambda network: network.compute(np.ones((2, 3)), use_priors=True), "this one is raw"),
        (lambda network: network.compute(np.ones((2, 3)), ivector=[1]), "takes no i-vectors"),
        (lambda network: network.compile(rows([0]), rows([0])), "a dict from each node's name"),
        (lambda network: kaldi.from_config(TDNN, seed=-1), "seed"),
        (lambda network: kaldi.load("speaker.config"), "looks like a config"),
    ],
)
def test_a_mistake_in_a_call_is_named(call, message, recorded):
    with pytest.raises(P.PlaitError, match=message):
        call(kaldi.from_config(TDNN))


def test_a_later_config_replaces_and_a_bad_one_changes_nothing():
    network = kaldi.from_config(TDNN)
    before = network.parameter_vector()
    with pytest.raises(P.DataError):
        network.read_config("component name=first type=TdnnComponent input-dim=4 output-dim=5 time-offsets=0")
    np.testing.assert_array_equal(network.parameter_vector(), before)
    assert (network.context, network.modulus, network.inputs, network.outputs) == (
        (4, 4),
        1,
        {"input": 3},
        {"output": 2},
    )
    network.read_config("component name=first type=TdnnComponent input-dim=3 output-dim=5 time-offsets=0")
    assert network.context == (3, 3)
    np.testing.assert_array_equal(network.parameter_vector()[20:], before[50:])


@pytest.mark.parametrize("descriptor", ["Sum(input, Scale(2, Offset(input, 1)))", "IfDefined(Sum(input, Const(1, 1)))"])
def test_what_kaldi_cannot_compute_is_not_written(descriptor, tmp_path):
    with pytest.raises(P.UnsupportedError, match="Kaldi could not compute the node 'output'"):
        reading(descriptor).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_only_the_needed_frames_are_computed_and_normalised():
    network, frames = kaldi.from_config(TDNN), np.random.default_rng(0).normal(size=(15, 3)).astype("f")
    run = network.compile({"input": rows(range(-4, 11))}, {"output": rows([0, 3, 6])})
    weights, bias, above, offsets = (
        x.astype(float) for part in network._components.values() for x in part.parameters()
    )
    first = frames.reshape(5, 9) @ weights.T + bias
    squashed = np.tanh((first - first.mean(0)) / np.sqrt(first.var(0) + 1e-3))
    expected = [above @ squashed[n : n + 3].ravel() + offsets for n in range(3)]
    np.testing.assert_allclose(run.forward({"input": frames})["output"], expected, rtol=1e-4, atol=1e-5)


def test_requests_of_other_lengths_share_a_program():
    network = kaldi.from_config(TDNN)
    runs = [network.compile({"input": rows(range(-4, n + 4), 2)}, {"output": rows(range(n), 2)}) for n in (9, 30)]
    assert runs[0]._programs is runs[1]._programs


def test_derivative_limits_cut_a_recurrence_at_every_node():
    text = "component-node name=sum component=copy input=Sum(input, IfDefined(Scale(0.5, Offset(sum, -1))))\n"
    network = kaldi.from_config(f"{INPUT}{COPY}{text}output-node name=output input=sum")
    run = network.compile({"input": rows(range(5))}, {"output": rows([3, 4])}, min_deriv_time=1, max_deriv_time=3)
    assert run.forward({"input": np.ones((5, 1))})["output"].ravel().tolist() == [1.875, 1.9375]
    assert run.backward({"output": np.ones((2, 1))})[0]["input"].ravel().tolist() == [0, 0.25, 0.5, 1, 0]


def test_a_window_that_straddles_a_limit_is_cut_only_in_the_first_sequence_as_in_kaldi():
    network = kaldi.from_config(f"""{INPUT}
        component name=sums type=StatisticsExtractionComponent input-dim=1 output-period=2 include-variance=false
        component name=m type=StatisticsPoolingComponent input-dim=2 input-period=2 left-context=2 output-stddevs=false
        component-node name=sums component=sums input=input
        component-node name=mean component=m input=sums
        output-node name=output input=mean
    """)
    run = network.compile({"input": rows(range(4), 2)}, {"output": rows([2], 2)}, min_deriv_time=1)
    run.forward({"input": np.ones((8, 1))})
    assert run.backward({"output": [[4], [4]]})[0]["input"].reshape(4, 2).T.tolist() == [[0, 0, 1, 1], [0, 1, 1, 1]]


@pytest.mark.parametrize(
    ("descriptor", "error", "message"),
    [
        ("Sum(IfDefined(input), IfDefined(Offset(y, -1)))", P.GraphError, "no first step"),
        ("Sum(input, Offset(y, -1))", P.PlaitError, "not computable"),
        ("Sum(input, IfDefined(Offset(y, -1)), IfDefined(Offset(y, 1)))", P.PlaitError, "past and its future"),
        ("Sum(input, IfDefined(y))", P.GraphError, "depends on itself"),
        ("Sum(input, IfDefined(ReplaceIndex(y, t, 0)))", P.UnsupportedError, "passes through ReplaceIndex"),
    ],
)
def test_impossible_recurrences_are_refused(descriptor, error, message):
    text = f"component-node name=y component=copy input={descriptor}\noutput-node name=output input=y"
    network = kaldi.from_config(INPUT + COPY + text)
    with pytest.raises(error, match=message):
        network.compile({"input": rows(range(4))}, {"output": rows(range(4))}).forward({"input": np.ones((4, 1))})
    with pytest.raises(error, match=message):
        network.compute(np.ones((4, 1)))


def test_mistakes_in_a_request_are_named():
    network, given = reading("Offset(input, 1)"), {"input": rows(range(3))}
    with pytest.raises(P.DataError, match=r"not computable at \(n, t, x\) = \(0, 2, 0\)"):
        network.compile(given, {"output": rows(range(3))})
    with pytest.raises(P.GraphError, match="no output node named 'out'"):
        network.compile(given, {"out": rows([0])})
    with pytest.raises(P.ArgumentError, match="given twice"):
        network.compile({"input": rows([1, 1])}, {"output": rows([0])})
    with pytest.raises(P.UnsupportedError, match="too many"):
        network.compile({"input": rows([1, 2_000_000_000])}, {"output": rows([0])})
    run = network.compile(given, {"output": [(0, 0, 0)]})
    with pytest.raises(P.GraphError, match="needs a forward pass"):
        run.backward({})
    with pytest.raises(P.DataError, match=r"shape \(3, 1\), and has shape \(2, 1\)"):
        run.forward({"input": np.ones((2, 1))})


def test_each_chunk_starts_afresh_with_its_own_ivector():
    text = (
        "component-node name=y component=copy input=Sum(ReplaceIndex(ivector, t, 0), input, IfDefined(Offset(y, -1)))\n"
    )
    network = kaldi.from_config(f"{INPUT}input-node name=ivector dim=1\n{COPY}{text}output-node name=output input=y")
    got = network.compute(
        np.ones((7, 1)),
        None,
        [[10], [20], [30]],
        2,
        frames_per_chunk=3,
        extra_left_context=1,
        extra_left_context_initial=0,
    )
    assert got.ravel().tolist() == [11, 22, 33, 62, 93, 124, 62]
    assert network.compute(np.ones((0, 1)), [1]).shape == (0, 1)
    with pytest.raises(P.ArgumentError, match="needs i-vectors of dimension 1"):
        network.compute(np.ones((7, 1)))
    with pytest.raises(P.DataError, match="do not reach frame"):
        network.compute(np.ones((200, 1)), online_ivectors=[[1]], online_ivector_period=10)


def test_a_looped_decoders_ivectors_can_be_requested_or_streamed():
    text = "component-node name=y component=copy input=Sum(input, Round(ivector, 10))\noutput-node name=output input=y"
    network = kaldi.from_config(f"{INPUT}input-node name=ivector dim=1\n{COPY}{text}")
    frames, expected = np.arange(20.0)[:, None], np.arange(20.0) + np.repeat([100, 200], 10)
    run = network.compile({"input": rows(range(20)), "ivector": rows([0, 10])}, {"output": rows(range(20))})
    np.testing.assert_array_equal(run.forward({"input": frames, "ivector": [[100], [200]]})["output"].ravel(), expected)
    stream = P.Stream(network.as_function())
    pieces = [stream.feed({"input": frames[t : t + 10], "ivector": [100 + 10 * t]}) for t in (0, 10)]
    np.testing.assert_array_equal(np.concatenate(pieces).ravel(), expected)


def test_a_long_utterance_is_the_same_in_pieces(backend):
    network, frames = kaldi.from_config(TDNN), np.random.default_rng(0).normal(size=(7001, 3)).astype("f")
    expected = network.as_function(3).eval([frames])[0]
    np.testing.assert_allclose(network.compute(frames, frame_subsampling_factor=3), expected, rtol=1e-5, atol=1e-5)
    assert network.compute(frames[:9], output="squash").shape == (9, 5)


def test_fine_tuning_the_function_changes_the_saved_network(tmp_path):
    network, rng = kaldi.from_config(TDNN), np.random.default_rng(0)
    model, untouched = network.as_function(), copy.deepcopy(network)
    target = P.sequence.input_variable(2)
    trainer = P.Trainer(model, P.squared_error(model, target), P.adam(model.parameters, 0.005))
    frames = [rng.normal(size=(n, 3)).astype("f") for n in (12, 7)]
    for _ in range(400):
        trainer.train_minibatch({model.arguments[0]: frames, target: [x[:, :2] for x in frames]})
    network.save(tmp_path / "tuned")
    np.testing.assert_allclose(kaldi.load(tmp_path / "tuned").compute(frames[0]), frames[0][:, :2], atol=0.2)
    assert np.abs(untouched.compute(frames[0]) - frames[0][:, :2]).max() > 1

    model.save(tmp_path / "function")
    untouched.update_from(P.load_model(tmp_path / "function"))
    np.testing.assert_array_equal(untouched.parameter_vector(), network.parameter_vector())
    with pytest.raises(P.GraphError, match="none of this network's parameters"):
        untouched.update_from(P.layers.Dense(2)(target))


@pytest.mark.parametrize("seed", range(6))
def test_the_function_has_true_derivatives_and_survives_a_file(seed, tmp_path):
    config = RandomConfig(seed)
    model = config.network.as_function(2, 8, 8)
    data = {"input": [config.rng.normal(size=(n, 4)).astype("f") for n in (9, 4)], "ivector": np.ones((2, 4), "f")}
    model.save(tmp_path / "model")
    loaded = P.load_model(tmp_path / "model")
    arguments = {x.name: data[x.name] for x in model.arguments}
    for got, expected in zip(loaded.eval(arguments), model.eval(arguments), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-6, atol=1e-6)

    def objective():
        return sum(float(x.sum(dtype=float)) for x in model.eval(arguments))

    parameter = model.parameters[0]
    start, direction = parameter.value, config.rng.normal(size=parameter.shape)
    predicted = np.vdot(model.grad(arguments, [parameter]), direction)
    ends = [(parameter.set_value(start + step * direction), objective())[1] for step in (2e-3, -2e-3)]
    assert predicted == pytest.approx((ends[0] - ends[1]) / 4e-3, rel=2e-2, abs=2e-2)
