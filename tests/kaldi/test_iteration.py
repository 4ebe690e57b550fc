"""Chain training and the other programs of a training iteration, against what Kaldi was recorded to do."""

import json
import re
import struct
from pathlib import Path

import numpy as np
import pytest

import plait as P
from plait import kaldi
from plait._src.kaldi.files.chain_examples import read_chain_example
from plait._src.kaldi.files.tables import in_order
from plait._src.kaldi.tokens import Reader
from plait._src.kaldi.training.chain import Chain, ChainOptions
from support.weighted_graphs import by_matrices

FOLDER = Path(__file__).parent / "iteration"
COMMANDS = dict(line.split(": ") for line in (FOLDER / "commands.txt").read_text().splitlines())
LOGS = json.loads((FOLDER / "logs.json").read_text())
NUMBER = re.compile(r"(?<![\w.])-?\d[\d.]*(?:e[-+]\d+)?")


@pytest.fixture
def recording():
    return "iteration"


def named(*programs):
    return [name for name, command in COMMANDS.items() if command.split()[0].removeprefix("nnet3-") in programs]


def run_again(run, name):
    """Its output goes to `ours`, and its log must have each of Kaldi's figures."""
    log = run(*re.sub(r"-$", "ours", COMMANDS[name]).split())
    found = [line.split(") ", 1)[-1] for line in log.splitlines()]
    for expected in (x.replace("\n", "") for x in LOGS[name] if not ("combine" in name and "accuracy" in x)):
        alike = [line for line in found if NUMBER.sub("", line) == NUMBER.sub("", expected)]
        figures = pytest.approx(list(map(float, NUMBER.findall(expected))), rel=2e-4, abs=2e-6)
        assert any(list(map(float, NUMBER.findall(line))) == figures for line in alike), f"{expected}\n{log}"
    return log


def assert_same_statistics(name, attributes):
    ours, theirs = (kaldi.load(path)._components for path in ("ours", name))
    for key, names in attributes.items():
        for attribute in names.split():
            got, expected = getattr(ours[key], attribute), getattr(theirs[key], attribute)
            np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-5, err_msg=f"{key}.{attribute}")


BATCH_NORMS = {"norm": "count mean variance", "xent-norm": "count mean variance"}


@pytest.mark.parametrize(
    ("name", "backend"), [*((name, "reference") for name in named("chain-train")), ("1.raw", "cpu"), ("2.raw", "cpu")]
)
def test_chain_training_takes_kaldis_steps(run, monkeypatch, name, backend):
    monkeypatch.setenv("PLAIT_BACKEND", backend)
    run_again(run, name)
    start, ours, theirs = (kaldi.load(x).parameter_vector() for x in (COMMANDS[name].split()[-4], "ours", name))
    np.testing.assert_allclose(ours - start, theirs - start, atol=3e-4 * np.abs(theirs - start).max())
    assert_same_statistics(name, BATCH_NORMS)


@pytest.mark.parametrize("name", named("chain-compute-prob", "compute-prob", "show-progress"))
def test_reports_are_kaldis(run, name):
    assert LOGS[name]
    run_again(run, name)


@pytest.mark.parametrize("name", named("average", "combine", "chain-combine"))
def test_averages_are_kaldis(run, name):
    run_again(run, name)
    np.testing.assert_allclose(kaldi.load("ours").parameter_vector(), kaldi.load(name).parameter_vector(), atol=1e-6)
    sampled = {"tanh": "count value_avg deriv_avg oderiv_rms oderiv_count"} if name == "average.raw" else {}
    assert_same_statistics(name, BATCH_NORMS | sampled)
    assert not kaldi.load("ours")._components["norm"].test_mode


def test_outputs_for_examples_are_kaldis(run):
    run_again(run, "outputs.ark")
    with in_order("ark:ours", Reader.matrix) as ours, in_order("ark:outputs.ark", Reader.matrix) as theirs:
        for (key, got), (expected_key, expected) in zip(ours, theirs, strict=True):
            assert key == expected_key
            np.testing.assert_allclose(got, expected, rtol=1e-4)


@pytest.mark.parametrize("name", named("am-init", "am-adjust-priors"))
def test_acoustic_models_are_kaldis(run, name):
    run_again(run, name)
    ours, theirs = (kaldi.load(path)._acoustic for path in ("ours", name))
    assert (ours.transitions.topology, ours.transitions.rows) == (theirs.transitions.topology, theirs.transitions.rows)
    assert (ours.left_context, ours.right_context) == (theirs.left_context, theirs.right_context)
    np.testing.assert_allclose(ours.transitions.log_probabilities, theirs.transitions.log_probabilities, rtol=1e-6)
    np.testing.assert_allclose(ours.priors, theirs.priors, rtol=1e-6)


def test_an_acoustic_models_description_is_kaldis(run, recorded):
    ours, theirs = run_again(run, "priors.info"), (recorded / "priors.info").read_text()
    assert NUMBER.sub("", ours).split() == NUMBER.sub("", theirs).split()
    assert ours.partition("input-node")[0] == theirs.partition("input-node")[0]


def test_no_prior_is_zero(run, recorded):
    (recorded / "counts.vec").write_text("[ 0 1 1 1 1 0 ]")
    run("nnet3-am-adjust-priors", "--prior-floor=1e-6", "0.mdl", "counts.vec", "0.mdl")
    np.testing.assert_allclose(kaldi.load("0.mdl")._acoustic.priors, [1e-6, 0.25, 0.25, 0.25, 0.25, 1e-6])


def test_an_average_over_an_acoustic_model_keeps_its_priors(run):
    run("nnet3-average", "2.raw", "priors.mdl", "priors.mdl")
    assert len(kaldi.load("priors.mdl")._acoustic.priors) == 6


def first_example(table):
    with in_order(table, read_chain_example) as examples:
        return next(examples)[1]


def test_a_denominator_serves_as_a_loss(recorded):
    """With each sequence's numerator as a graph of its own, the public loss is the objective of chain training."""
    example, denominator = first_example("ark:end-to-end.ark"), kaldi.load_denominator("den.fst")
    supervision = example.outputs["output"]
    rows = np.random.default_rng(0).normal(size=(len(supervision.indexes), 6)).astype("f")
    chain = Chain(denominator, ChainOptions(0.1, apply_deriv_weights=False))
    objectives, slopes = chain.minibatch(kaldi.load("0.raw"), example).judge({"output": rows}, True)

    scores, numerator = P.sequence.input_variable(6, needs_gradient=True), P.WeightedGraphInput()
    objective = P.graph_log_likelihood(scores, numerator) - P.graph_log_likelihood(scores, denominator, leak=0.1)
    graphs = [P.WeightedGraph(x.sources, x.targets, x.pdfs, x.weights, x.initial, x.final) for x in supervision.fsts]
    sequences = list(rows.reshape(-1, supervision.sequences, 6).swapaxes(0, 1))
    gradients, values = objective.grad({scores: sequences} | numerator.data(graphs), outputs=[objective.output])
    expected = sum(
        by_matrices(x, y)[0] - by_matrices(denominator, y, 0.1)[0] for x, y in zip(graphs, sequences, strict=True)
    )
    assert values.sum() == pytest.approx(expected, abs=1e-4) == objectives["output"].total
    np.testing.assert_allclose(np.stack(gradients, 1).reshape(rows.shape), slopes["output"], atol=1e-5)


def test_scores_beyond_thirty_are_pulled_back(recorded):
    example, network = first_example("ark:lattices.ark"), kaldi.load("0.raw")
    rows = np.zeros((len(example.outputs["output"].indexes), 6), "f")
    rows[0, :2] = 34, -31

    def slopes(strength):
        options = ChainOptions(out_of_range_regularize=strength, apply_deriv_weights=False)
        minibatch = Chain(kaldi.load_denominator("den.fst"), options).minibatch(network, example)
        return minibatch.judge({"output": rows}, True).slopes["output"]

    expected = np.zeros_like(rows)
    expected[0, :2] = -0.04, 0.01
    np.testing.assert_allclose(slopes(0.01) - slopes(0), expected, atol=1e-6)


def edited(path, pattern, replacement, count=1):
    text, found = re.subn(pattern, replacement, path.read_text(), count=count)
    assert found
    path.write_text(text)


def test_a_transcript_that_cannot_fit_teaches_nothing(run, recorded):
    edited(recorded / "end-to-end.txt", r"(?s)<Fsts> \n.*?\n\n", "<Fsts> \n0 1 1 1\n1\n\n", count=0)
    log = run("nnet3-chain-train", "--l2-regularize-factor=0", "1.raw", "den.fst", "ark:end-to-end.txt", "ours")
    assert "has no path" in log and "'output' is -10 over" in log
    assert (kaldi.load("ours").parameter_vector() == kaldi.load("1.raw").parameter_vector()).all()


@pytest.mark.parametrize("table", ["end-to-end.txt", "weighted.txt"])
def test_examples_with_other_line_ends_and_blanks(run, recorded, table):
    command = "nnet3-chain-compute-prob", "2.raw", "den.fst", f"ark:{table}"
    expected, text = run(*command), (recorded / table).read_bytes()
    (recorded / table).write_bytes(b"\xef\xbb\xbf" + text.replace(b"\t", b"  ").replace(b"\n", b" \r\n"))
    assert run(*command) == expected


def test_weights_of_derivatives_in_the_old_form(recorded):
    data = (recorded / "lattices.ark").read_bytes()
    weights = first_example("ark:lattices.ark").outputs["output"].derivative_weights
    new = b"<DW2> FV \x04" + struct.pack("<i", len(weights)) + weights.tobytes()
    old = b"<DW> \x01" + struct.pack("<i", len(weights)) + np.round(255 * weights).astype("u1").tobytes()
    (recorded / "old.ark").write_bytes(data.replace(new, old, 1))
    assert new in data
    np.testing.assert_allclose(first_example("ark:old.ark").outputs["output"].derivative_weights, weights, atol=1 / 255)


@pytest.mark.parametrize(
    ("pattern", "replacement", "complaint"),
    [
        (r"<End2End> F \n0\t(\d+)\t\d+", r"<End2End> F \n0\t\1\t0", "an arc has the label 0"),
        (r"<End2End> F \n0\t(\d+)\t\d+", r"<End2End> F \n0\t\1\t7", "an arc has pdf 6"),
        (r"<End2End> F \n", r"<End2End> F \n0 1 2\n", r"line \d+.*expected an arc or a final state, found '0 1 2'"),
        (r"<End2End> F \n", r"<End2End> F \n0 0 1 1\n", "not a lattice"),
        (r"<End2End> F \n", r"<End2End> F \n0\n", "do not all have the example's 20 frames"),
        ("<FramesPerSeq> 5", "<FramesPerSeq> 4", "20 indexes for 4 sequences of 4 frames"),
        ("<LabelDim> 6", "<LabelDim> 7", "7 columns in the example, and 6 in the network"),
        ("<NnetChainSup> output", "<NnetChainSup> other", "no output named 'other'"),
        (r"<DW2>  \[", "<DW2> [ 1", "21 weights of derivatives for 20 indexes"),
    ],
)
def test_mistakes_in_examples_are_named(run, recorded, pattern, replacement, complaint):
    edited(recorded / "weighted.txt", pattern, replacement)
    log = run("nnet3-chain-train", "1.raw", "den.fst", "ark:weighted.txt", "ours", status=1)
    assert re.search(complaint, log) and not (recorded / "ours").exists()


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("chain-train 1.raw chain.topo ark:lattices.ark ours", "expected a binary FST"),
        ("chain-train 1.raw den.fst ark:frames.ark ours", "without -chain"),
        ("chain-train --lwf-scale=1 1.raw den.fst ark:lattices.ark ours", "--lwf-scale is not supported"),
        ("chain-train --xent-regularize=1 plain.raw den.fst ark:lattices.ark ours", "no output named 'output-xent'"),
        ("average 1.raw plain.raw ours", "it has 7 components, and the first model has 10"),
        ("average --weights=1:x 1.raw 2.raw ours", "a number for each of the 2 models"),
        ("combine 1.raw 2.raw ark:empty ours", "has no examples"),
        ("compute-from-egs 1.raw ark:empty ark:ours", "has no examples"),
        ("compute-from-egs --output-name=none 1.raw ark:frames.ark ark:ours", "the network has no output 'none'"),
        ("am-adjust-priors 0.mdl short.vec ours", "has 2 numbers, and the network's output has 6"),
        ("am-info 1.raw", "is a raw network"),
        ("am-init chain.topo chain.topo 1.raw ours", "expected ContextDependency"),
    ],
)
def test_mistakes_are_named(run, recorded, command, complaint):
    (recorded / "empty").touch()
    (recorded / "short.vec").write_text("[ 1 2 ]")
    run("nnet3-copy", "--edits=remove-output-nodes name=output-xent; remove-orphans", "1.raw", "plain.raw")
    assert complaint in run(*f"nnet3-{command}".split(), status=1)
    assert not (recorded / "ours").exists()


def test_progress_past_a_new_layer_does_not_stop_a_recipe(run):
    run("nnet3-copy", "--edits=remove-output-nodes name=output-xent; remove-orphans", "1.raw", "plain.raw")
    assert "no progress can be shown" in run("nnet3-show-progress", "plain.raw", "1.raw")


def test_scores_are_logged_where_a_recipes_report_looks_for_them(run):
    log = run("nnet3-chain-compute-prob", "2.raw", "den.fst", "ark:lattices.ark")
    assert re.match(r"LOG \(nnet3-chain-compute-prob:PrintTotalStats\(\):nnet\S*diagnostics\.cc:\d+\) Overall", log)
