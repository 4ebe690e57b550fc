"""Names, roles and files; editing and decoding; SimpleNetworkBuilder."""

import struct
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, log_softmax

import plait as C
from plait._src.base.errors import PlaitError
from plait._src.cntk.brainscript.builders import build_network
from plait._src.cntk.brainscript.config import ConfigError, Text, parse
from plait._src.cntk.brainscript.library import evaluate_network
from plait._src.cntk.brainscript.network import Network
from plait._src.engine.ir.types import FLOAT64
from plait._src.formats.legacy.stream import encode_text
from support.scripts import evaluate, network_of, randomize, value

X = np.random.default_rng(0).normal(size=(4, 3))
CLASSIFIER = """
    x = Input (3) ; y = Input (2)
    net = { W = Parameter (4, 3, learningRateMultiplier = 0.5) ; hidden = Tanh (W * MeanVarNorm (x)) }
    h = net.hidden ; same = h
    fixed = ParameterTensor {2:4, learningRateMultiplier = 0}
    z = Trace (fixed * Dropout (BatchNormalizationLayer {epsilon = 1} (h)), say = 'z', format = { type = 'category' })
    ce = CrossEntropyWithSoftmax (y, z, tag = 'criteria')
    errs = ClassificationError (y, z, tag = 'eval')
    labelNodes = (y) ; outputNodes = (z : h)
"""


def names(variables):
    return [x.name for x in variables]


@pytest.fixture
def saved(tmp_path):
    network = network_of(CLASSIFIER)
    randomize(network)
    network.save(tmp_path / "model")
    return network, tmp_path / "model"


def test_names_roles_and_settings_survive_saving(saved):
    released = Path(__file__).parent / "fixtures/classifier.model"
    for network in (saved[0], Network.load(saved[1]), Network.load(released)):
        assert [names(members) for members in network.roles.values()] == [["x"], ["y"], ["ce"], ["errs"], ["z", "h"]]
        assert network["same"] is network["net.hidden"] is network.nodes["h"]
        assert network.names_of(network["h"]) == ["h", "net.hidden", "same"]
        assert [network.multiplier(network[name]) for name in ("net.W", "fixed")] == [0.5, 0]
        assert [network.operation(network[name]) for name in ("fixed", "z", "x")] == [
            "LearnableParameter",
            "Trace",
            "InputValue",
        ]
        assert names(network.operands(network.operands(network["h"])[0]))[0] == "net.W"
        assert [(x.operation, x.source.name) for x in network.statistics] == [("Mean", "x"), ("InvStdDev", "x")]
        assert [(x.name, about["format"]) for x, about in network.traces] == [("z", {"type": "category"})]
        assert (len(network.dropouts), len(network.batch_norms)) == (1, 1)
        assert names(network.inputs_of(network.outputs)) == ["x"]
        scale, bias = (value(network, x.name).ravel() for x in network.operands(network.batch_norms[0])[1:3])
        expected = (np.tanh(X @ value(network, "net.W")) * scale + bias) @ value(network, "fixed")
        np.testing.assert_allclose(evaluate(network, "z", x=X), expected, atol=1e-6)
    with pytest.raises(PlaitError, match="Did you mean 'errs'"):
        network["err"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            """model = Sequential (MaxPoolingLayer {1} : DenseLayer {4, activation = ReLU} : Dropout
                                   : DenseLayer {4, activation = Tanh} : Dropout : LinearLayer {2})
               z = model (x)""",
            """z.PlusArgs[0]=Times z.x=Dropout z.x._=Tanh z.x._.z=Plus z.x._.x=Dropout z.x._.x._=RectifiedLinear
               z.x._.x._._=Plus z.x._.x._.x=Pooling model.arrayOfFunctions[1].arrayOfFunctions[0].W
               model.arrayOfFunctions[5].b""",
        ),
        ("z = Sequential (Exp : Sequential (Tanh : Log)) (x)", "z._=Tanh z.x=Exp"),
        ("z = (Exp >> Tanh >> Log) (x)", "z.arg=Tanh z.arg.arg=Exp"),
        (
            "z = if Exp (x) > 1 then -Log (x) else Times (Parameter (3, 3), Abs (x))",
            "z.if=Greater z.if.GTArgs[0]=Exp z.then._negate=Log z.else.x z.else.y=Abs",
        ),
        (
            "f = RecurrentLSTMLayer {2, usePeepholes = true, enableSelfStabilization = true} ; z = f (x)",
            "f.lstm.W f.lstm.Co f.lstm.Sdh.param z.prevState.h=PastValue z.lstmState._.ct=Plus",
        ),
        (
            "e = BS.RNNs.RecurrentLSTMPStack (2:2, cellDims = 2:3, x, enableSelfStabilization = true) ; z = e[1].h",
            """e.layers[0].lstmState._.ht=ElementTimes e.layers[1].lstmState.h.Wmr e.layers[1].x.result=ElementTimes
               e.layers[0].lstmState._.it._.PlusArgs[0].PlusArgs[1].TimesArgs[0]
               e.layers[0].lstmState._.dhs.beta.ElementTimesArgs[1]._.PlusArgs[1]._.ElementTimesArgs[1]""",
        ),
    ],
)
def test_nodes_have_cntks_names(text, expected):
    network = network_of("x = Input (3)\n" + text)
    for name, _, operation in (word.partition("=") for word in expected.split()):
        assert network.operation(network[name]) == (operation or "LearnableParameter"), name


def test_statistics_are_computed_once_and_values_are_restored(saved):
    network, path = saved
    for statistic, computed in zip(network.statistics, (X.mean(0), 1 / X.std(0)), strict=True):
        network.set_statistic(statistic, computed)
    expected = np.tanh((X - X.mean(0)) / X.std(0) @ value(network, "net.W"))
    network.save(path)
    assert all(x.is_computed for x in network.statistics) and not Network.load(path).statistics
    randomize(network, seed=1)
    network.restore(path)
    np.testing.assert_allclose(evaluate(network, "h", x=X), expected, rtol=1e-5)


def test_a_recurrence_that_nothing_reads_is_kept(tmp_path):
    network_of("x = Input (3) ; total = x + PastValue (3, total, defaultHiddenActivation = 0)").save(tmp_path / "model")
    network = Network.load(tmp_path / "model")
    assert len(network.roots) == 1
    np.testing.assert_allclose(evaluate(network, "total", x=X), X.cumsum(0), rtol=1e-5)


def test_python_opens_the_model(saved):
    z = C.combine([C.load_model(saved[1]).find_by_name("z")])
    np.testing.assert_allclose(z.eval([X.astype(np.float32)])[0], evaluate(saved[0], "z", x=X), rtol=1e-5)


def test_brainscript_opens_pythons_models_and_cntks(tmp_path):
    x = C.sequence.input_variable(3, name="x")
    model = C.layers.Dense(2, name="top")(C.layers.Dense(4, activation=C.tanh, name="bottom")(x))
    model.save(tmp_path / "model")
    network = network_of(f"model = BS.Network.Load ('{tmp_path / 'model'}') ; r = -model.top")
    np.testing.assert_allclose(evaluate(network, "r", x=X), -model.eval([X.astype(np.float32)])[0], rtol=1e-5)
    old = Network.load(Path(__file__).parents[1] / "files/fixtures/cntk_legacy_lstm.model")
    assert {"InputValue", "LearnableParameter", "Times", "PastValue"} <= set(map(old.operation, old.nodes.values()))


def test_early_files_may_have_traces_and_former_names(tmp_path):
    x, y = C.input_variable(3, name="x"), C.input_variable(3, name="y")
    C.debugging.save_as_legacy_model(C.classification_error(C.negate(x, name="t"), y, name="e"), tmp_path / "model")
    data = (tmp_path / "model").read_bytes().replace(*map(encode_text, ("ClassificationError", "ErrorPrediction")))
    head, _, rest = data.partition(encode_text("Negate"))
    name = rest[: rest.index(b"\0\0\0") + 3]
    settings = struct.pack("<QQ??", 10, 100, 0, 1) + encode_text("") + b"\0\1" + b"\0\0\0\0\n\0 \0\n\0.4\0" + bytes(16)
    trace = encode_text("Trace") + name + encode_text("say") + settings
    (tmp_path / "model").write_bytes(head + trace + rest[len(name) :])
    found = C.load_model(tmp_path / "model")
    feed = {each: (X if each.name == "x" else np.eye(3)[[0] * 4]).astype("f") for each in found.arguments}
    np.testing.assert_array_equal(found.eval(feed).ravel(), X.argmax(1) != 0)


def test_a_missing_model_is_reported_at_its_line(saved):
    with pytest.raises(FileNotFoundError, match=r"net\.bs:1:17"):
        network_of(f"m = BS.Network.Load ('{saved[1]}.9')")


@pytest.mark.parametrize(
    "edit", ["ReplaceLinksToNode (model.net_W, model.net_W * 2)", "ReplaceLinksToNamedNode ('net.W', model.net_W * 2)"]
)
def test_editing_relinks_a_copy(saved, edit):
    script = f"""{{ model = BS.Network.Load ('{saved[1]}')
        edited = BS.Network.Edit (model, BS.Network.Editing.{edit}, {{ more = Negate (model.h, tag = 'output') }}.more)
    }}.edited"""
    network = evaluate_network(Text.of(script, "edit.bs"))
    assert names(network.outputs) == ["z", "h", "edited.additionalRoots.more"]
    expected = -np.tanh(2 * X @ value(saved[0], "net.W"))
    np.testing.assert_allclose(evaluate(network, "edited.additionalRoots.more", x=X), expected, rtol=1e-5)


def test_an_edit_cannot_make_a_value_depend_on_itself(saved):
    with pytest.raises(PlaitError, match=r"(?s)depends on itself at the same step.*net\.bs:2"):
        network_of(f"""m = BS.Network.Load ('{saved[1]}')
            e = BS.Network.Edit (m, BS.Network.Editing.ReplaceLinksToNode (m.x, m.h), None)""")


@pytest.mark.parametrize(("parameters", "count"), [("learnable", 6), ("shared", 3), ("constant", 0)])
def test_cloned_functions(saved, parameters, count):
    network = network_of(f"""m = BS.Network.Load ('{saved[1]}') ; x = Input (3)
        f = BS.Network.CloneFunction (m.x, {{ h = m.h ; z = m.z }}, parameters = '{parameters}')
        both = f (x) ; h = both.h ; difference = both.z - f (-x).z""")
    assert len(network.function.parameters) == count
    expected = evaluate(saved[0], "z", x=X) - evaluate(saved[0], "z", x=-X)
    np.testing.assert_allclose(evaluate(network, "difference", x=X), expected, rtol=1e-5)
    network.set_batch_norm_times(normalization=7)
    times = {x.owner.attributes["normalizationTimeConstant"] for x in network.batch_norms}
    assert times == {np.inf if parameters == "constant" else 7}


TRANSLATOR = """
    V = 4 ; inputAxis = DynamicAxis ()
    source = Input (V, dynamicAxis = inputAxis) ; target = Input (V)
    inputSequence = Pass (source) ; labelSequence = Pass (target)
    Embed = EmbeddingLayer {3}
    encoder = BS.RNNs.RecurrentLSTMP (5, Embed (inputSequence))
    beamSearchReorderHook = Pass (BS.Constants.OnesTensor (1:1))
    decoderHistoryHook = Pass (Embed (labelSequence))
    decoderHistoryFromOutput = Pass (Embed (Hardmax (z)))
    Reordered (state, layerIndex = 0) = {
        h = BS.Loop.Previous (state.h * beamSearchReorderHook)
        c = BS.Loop.Previous (state.c * beamSearchReorderHook)
        dim = state.dim
    }
    attend = BS.Seq2Seq.CreateAugmentWithFixedWindowAttentionHook (3, 4, labelSequence, encoder)
    decoder = BS.RNNs.RecurrentLSTMP (5, BS.Loop.Previous (decoderHistoryHook), previousHook = Reordered,
                                      augmentInputHook = attend)
    z = Parameter (V, 5) * decoder.h * 3
"""
SOURCES, LENGTHS = [[0, 3, 2], [1], [2, 2, 0, 1, 3]], [4, 1, 3]


def searched(trained, source, length, width, end=None):
    """Beam search that scores each prefix anew with the network as it was trained."""
    beam = [(0.0, [])]
    for _ in range(length):
        feed = {
            trained["source"]: [np.eye(4)[source]] * len(beam),
            trained["target"]: [np.eye(4)[[*tokens, 0]] for _, tokens in beam],
        }
        extended = []
        for (total, tokens), z in zip(beam, trained.scores.eval(feed), strict=True):
            gains = {end: 0} if end in tokens else dict(enumerate(log_softmax(z[-1].ravel())))
            extended += [(total + gain, [*tokens, token]) for token, gain in gains.items()]
        beam = sorted(extended, reverse=True)[:width]
    return beam[0][1]


@pytest.mark.parametrize(
    ("decoder", "width", "end"),
    [
        ("GreedySequenceDecoderFrom (model)", 1, None),
        ("BeamSearchSequenceDecoderFrom (model, 1)", 1, None),
        ("BeamSearchSequenceDecoderFrom (model, 6)", 6, None),
        ("BeamSearchSequenceDecoderFrom (model, 3, endToken = 2)", 3, 2),
    ],
)
def test_decoders(tmp_path, monkeypatch, decoder, width, end):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")
    trained = network_of(TRANSLATOR, dtype=FLOAT64)
    randomize(trained, seed=3)
    trained.save(tmp_path / "model")
    trained.scores = C.combine([trained["z"]])
    script = f"{{ model = BS.Network.Load ('{tmp_path / 'model'}') ; d = BS.Seq2Seq.{decoder} }}.d"
    evaluate_network(Text.of(script, "decode.bs"), dtype=FLOAT64).save(tmp_path / "decoder")
    network = Network.load(tmp_path / "decoder")
    assert sorted(names(network.outputs)) == ["decodeOut", "inputsOut", "labelsOut"]
    feed = {network["source"]: [np.eye(4)[x] for x in SOURCES], network["target"]: [np.zeros((n, 4)) for n in LENGTHS]}
    found = [steps.reshape(-1, 4).argmax(1).tolist() for steps in C.combine([network["decodeOut"]]).eval(feed)]
    assert found == [searched(trained, *pair, width, end) for pair in zip(SOURCES, LENGTHS, strict=True)]


def test_simple_network_builder():
    block = parse("""precision = double
        SimpleNetworkBuilder = [ layerSizes = 3:5*2:2 ; layerTypes = tanh:Sigmoid ; addDropoutNodes = true
                                 evalCriterion = ErrorPrediction ]""")
    network = build_network(block)
    roles = [["features"], ["labels"], ["CrossEntropyWithSoftmax"], ["EvalClassificationError"], ["HLast"]]
    assert [names(members) for members in network.roles.values()] == roles
    assert len(network.dropouts) == 2
    randomize(network)
    h = X
    for n, activation in enumerate([np.tanh, expit, lambda z: z]):
        h = activation(h @ value(network, f"W{n}") + value(network, f"B{n}"))
    np.testing.assert_allclose(evaluate(network, "HLast", features=X)[:, 0], h)
    with pytest.raises(ConfigError, match="rnnType"):
        build_network(parse("SimpleNetworkBuilder = [ layerSizes = 3:2 ; rnnType = NCELSTM ]"))


def test_the_simple_builder_wins_even_from_further_out(capsys):
    root = parse("""SimpleNetworkBuilder = [ layerSizes = 3:2 ]
        both = [ BrainScriptNetworkBuilder = { z = Input (3) } ]
        own = [ BrainScriptNetworkBuilder = { z = Input (3) } ; SimpleNetworkBuilder = default ]""")
    assert "HLast" in build_network(root.block("both")).nodes
    assert "both.BrainScriptNetworkBuilder has no effect" in capsys.readouterr().err
    assert list(build_network(root.block("own")).nodes) == ["z"]


def test_errors_point_into_the_configuration():
    block = parse("size = 3\nBrainScriptNetworkBuilder = {\n  x = Input ($size$) ; y = x + Input ($size$ + 1)\n}")
    with pytest.raises(ConfigError, match=r"(?s)\[3\] and \[4\].*:3:30"):
        build_network(block)


def test_cloned_layers_apply_to_each_region_of_interest(tmp_path):
    trained = network_of("pool = Input (2:2:3) ; h = Tanh (Parameter (4, 12) * pool + Parameter (4, 1))")
    trained.save(tmp_path / "model")
    network = network_of(f"""m = BS.Network.Load ('{tmp_path / "model"}')
        regions = ROIPooling (Input (4:4:3), ConstantFromString ('0 2\n0 2\n1 3\n1 3'), 2:2, spatialScale = 1)
        h = BS.Network.CloneFunction (m.pool, m.h) (regions)""")
    image = np.random.default_rng(0).normal(size=(3, 4, 4))
    expected = evaluate(trained, "h", pool=[image[:, :2, :2], image[:, 2:, 2:]])
    np.testing.assert_allclose(evaluate(network, "h", **{"regions.input": image})[0], expected[:, 0], rtol=1e-5)
