"""`plait convert`."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from export.agreement import assert_same, onnx, operators, session
from export.live import Live, assert_same_calls

import plait as C
from plait import kaldi
from plait._src.cli import main
from plait._src.formats.onnx.export import functions

TDNN_LSTM = """
input-node name=input dim=3
input-node name=ivector dim=2
component name=a type=AffineComponent input-dim=11 output-dim=4
component-node name=a component=a input=Append(Offset(input, -2), input, Offset(input, 1), ReplaceIndex(ivector, t, 0))
component name=r type=AffineComponent input-dim=8 output-dim=4
component-node name=r component=r input=Append(a, IfDefined(Offset(t, -3)))
component name=t type=TanhComponent dim=4
component-node name=t component=t input=r
output-node name=output input=Append(Offset(t, 3), a)
"""


@pytest.fixture(autouse=True)
def tagger(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = C.sequence.input_variable(6, is_sparse=True, name="words")
    hidden = C.layers.Recurrence(C.layers.GRU(4), name="hidden")(C.layers.Embedding(5)(words))
    model = C.layers.Dense(3, name="scores")(hidden)
    model.save("tagger")
    kaldi.from_config(TDNN_LSTM).save("speech")
    return model


def convert(arguments, status=0):
    result = CliRunner().invoke(main, ["convert", *arguments.split()], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def difference(arguments):
    return float(convert(arguments).split("on random input: ")[1])


def test_through_every_format_by_content(tagger):
    steps = ["tagger a.onnx", "a b.ONNX --external-data", "b.ONNX c.model", "c d.cmf --legacy", "d e.onnx"]
    for step in steps:
        assert difference(step) < 1e-5
        if (written := Path(step.split()[1])).suffix != ".ONNX":
            written.rename(written.stem)
    words = np.eye(6, dtype=np.float32)[[5, 0, 2, 2]]
    (found,) = session("e").run(None, {"words": words[:, None], "words_lengths": [4]})
    assert_same(found[:, 0], tagger([words])[0])


def test_a_node_with_ids_for_input(tagger):
    assert difference("tagger out.onnx --ids --node hidden") < 1e-5
    assert "Gather" in operators("out.onnx")
    found = session("out.onnx").run(["hidden"], {"words": [[5, 1], [0, -99]], "words_lengths": [2, 1]})[0]
    assert_same(found[:, 0], tagger.hidden([np.eye(6, dtype=np.float32)[[5, 0]]])[0])


@pytest.mark.parametrize(("factor", "extra"), [(1, 0), (3, 0), (3, 6)])
def test_kaldi_with_context_and_subsampling(factor, extra):
    options = f"--frame-subsampling-factor {factor} --extra-left-context {extra}"
    assert max(difference(f"speech speech.{extension} {options}") for extension in ("onnx", "model")) < 1e-5
    onnx.checker.check_model("speech.onnx", full_check=True)
    rng, lengths = np.random.default_rng(0), [20, 1, 9]
    frames, ivectors = rng.normal(size=(20, 3, 3)).astype(np.float32), rng.normal(size=(3, 2)).astype(np.float32)
    scores, *derived = session("speech.onnx").run(
        None, {"input": frames, "ivector": ivectors, "input_lengths": lengths}
    )
    (counts,) = derived or [lengths]
    for n, length in enumerate(lengths):
        expected = kaldi.load("speech").compute(
            frames[:length, n], ivectors[n], frame_subsampling_factor=factor, extra_left_context=extra
        )
        assert_same(scores[: counts[n], n], expected)


def test_a_stream_of_ids_with_external_weights(tagger):
    assert difference("tagger live.onnx --stream --ids --external-data") < 1e-5
    live, words = Live("live.onnx"), np.array([5, 0, 2, 2])
    pieces = [live.feed(tagger, {tagger.arguments[0]: chunk})[0] for chunk in np.split(words, [1, 1])]
    assert_same(np.concatenate(pieces), tagger([np.eye(6, dtype=np.float32)[words]])[0])


def test_a_stream_from_kaldi():
    assert difference("speech live.onnx --stream --frame-subsampling-factor 3") < 1e-5
    model, rng = kaldi.load("speech").as_function(3), np.random.default_rng(0)
    frames, ivector = model.arguments
    chunks = [{frames: rng.random((n, 3), "f"), ivector: rng.random(2, "f")} for n in (1, 7, 0, 10, 2)]
    assert_same_calls(model, Live("live.onnx"), chunks)


def test_kaldi_as_text():
    convert("speech text.raw --text")
    assert Path("text.raw").read_text().startswith("<Nnet3>")
    assert_same(kaldi.load("text.raw").parameter_vector(), kaldi.load("speech").parameter_vector())


def test_an_acoustic_model_with_priors():
    shutil.copy(Path(__file__).parents[1] / "kaldi" / "recorded" / "acoustic.mdl", "final")
    network = kaldi.load("final")
    assert difference("final scores.onnx --use-priors") < 1e-5
    frames = np.random.default_rng(0).normal(size=(9, 1, network.inputs["input"])).astype(np.float32)
    (scores,) = session("scores.onnx").run(["output"], {"input": frames, "input_lengths": [9]})
    assert_same(scores[:, 0], network.compute(frames[:, 0]) - np.log(np.float32([0.125, 0.25, 0.5, 0.125])))
    for name, start in [("copy.mdl", "<TransitionModel>"), ("copy.raw", "<Nnet3>")]:
        convert(f"final {name} --text")
        assert Path(name).read_text().startswith(start)


def test_a_file_from_another_tool():
    make, floats = onnx.helper, onnx.TensorProto.FLOAT
    table = onnx.numpy_helper.from_array(np.float32([[1, 2], [3, 4]]), "table")
    nodes = [make.make_node("Gather", ["table", "ids"], ["rows"]), make.make_node("Add", ["rows", "x"], ["y"])]
    inputs = [make.make_tensor_value_info("ids", onnx.TensorProto.INT64, ["n"])]
    inputs += [make.make_tensor_value_info("x", floats, ["n", 2])]
    graph = make.make_graph(nodes, "g", inputs, [make.make_tensor_value_info("y", floats, ["n", 2])], [table])
    onnx.save(make.make_model_gen_version(graph, opset_imports=[make.make_opsetid("", 17)]), "other")
    assert difference("other out.model") == difference("other out.onnx") == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tagger out.pb", "cannot tell a format from 'out.pb'"),
        ("absent out.onnx", "there is no file 'absent'"),
        ("notes out.onnx", "cannot load 'notes': it is not a model of Plait, CNTK, Kaldi or ONNX"),
        ("empty out.onnx", "cannot load 'empty': it is empty"),
        ("nnet1 out.onnx", "not those of nnet1"),
        ("speech out.onnx --ids", "the model has none"),
        ("tagger out.raw", "cannot convert from CNTK to Kaldi"),
        ("speech out.mdl", "needs a transition model"),
        ("speech out.onnx --use-priors", "'speech' has no priors"),
        ("tagger out.onnx --frame-subsampling-factor 3", "--frame-subsampling-factor does not apply from CNTK to ONNX"),
        ("speech out.raw --node a", "--node does not apply from Kaldi to Kaldi"),
        ("tagger out.model --ids", "--ids does not apply from CNTK to CNTK"),
        ("tagger out.onnx --node missing", "has no node 'missing'"),
        ("counter out.onnx", "cannot export assign to ONNX"),
        ("tagger out.model --stream", "--stream does not apply from CNTK to CNTK"),
        ("counter out.onnx --stream", "needs a model with a sequence input"),
        ("backwards out.onnx --stream", "cannot be streamed: this recurrence reads its own future"),
    ],
)
def test_a_refusal_leaves_no_file(arguments, message):
    for name, text in {"notes": "some words", "empty": "", "nnet1": "<Nnet> \n</Nnet> "}.items():
        Path(name).write_text(text)
    C.assign(C.parameter(4), C.input_variable(4, dynamic_axes=[])).save("counter")
    C.layers.Recurrence(C.plus, go_backwards=True)(C.sequence.input_variable(1)).save("backwards")
    before = set(Path().iterdir())
    assert message in convert(arguments, status=1)
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize("option", ["", "--stream"])
def test_a_wrong_result_is_reported_and_replaces_nothing(option, monkeypatch):
    Path("out.onnx").write_text("earlier")
    monkeypatch.setitem(functions._RENAMED, "tanh", "Sigmoid")
    assert "the models differ" in convert(f"tagger out.onnx {option}", status=1)
    assert Path("out.onnx").read_text() == "earlier"


def test_why_there_is_no_comparison(monkeypatch):
    C.random.uniform_like(C.input_variable(2)).save("noise")
    assert "not compared with the source: the model draws random numbers" in convert("noise out.onnx")
    monkeypatch.setitem(sys.modules, "plait._src.formats.onnx.running", None)
    assert "ONNX Runtime is not installed" in convert("tagger out.onnx")


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("plait._src.formats.onnx.find_spec", lambda name: None)
    assert "plait[onnx]" in convert("tagger out.onnx", status=1)


@pytest.mark.parametrize("draw", [C.random.categorical, lambda x: C.random_sample(C.exp(x), 5, True)])
def test_a_model_that_draws_is_written_without_a_comparison(draw):
    draw(C.input_variable(50, dynamic_axes=[])).save("sampler")
    assert "draws random numbers" in convert("sampler out.onnx")
    assert Path("out.onnx").exists()


def test_a_ctc_loss_is_compared_on_labels_that_it_takes():
    scores, labels = C.sequence.input_variable(4), C.sequence.input_variable(4)
    C.forward_backward(C.labels_to_graph(labels), scores, 3).save("ctc")
    assert "largest difference" in convert("ctc ctc.onnx")
