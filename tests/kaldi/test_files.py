import io
import struct

import numpy as np
import pytest

from plait import kaldi
from plait._src.base.errors import PlaitError
from plait._src.kaldi import components, files
from plait._src.kaldi.config_lines import ConfigLine, parse_lines
from plait._src.kaldi.files.examples import read_example
from plait._src.kaldi.files.tables import in_order
from plait._src.kaldi.tokens import Reader, Writer
from support.failures import check_all_or_nothing


def read_examples(table):
    with in_order(table, read_example) as examples:
        return list(examples)


def reader(data):
    opened = Reader(io.BytesIO(data if isinstance(data, bytes) else data.encode()), "file")
    opened.begin()
    return opened


def test_config_values_may_hold_blanks_and_quoted_keys():
    (line,) = parse_lines(
        "\ufeff# note\r\n\r\nnode\ta=Append(x, y)  b='c=1 d=2' n=+3 r=1E-2 f=T v=1,2:3 # e=4\r\n", "f"
    )
    assert (line.kind, line.where) == ("node", "f:3")
    assert (line.text("a"), line.text("b"), line.integer("n")) == ("Append(x, y)", "c=1 d=2", 3)
    assert (line.real("r"), line.flag("f"), line.integers("v"), line.integer("e", None)) == (
        0.01,
        True,
        [1, 2, 3],
        None,
    )
    line.finish()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("type=AffineComponnet", "nearest is AffineComponent"),
        ("type=TanhComponent dim=2 self-repair-scael=1", "'self-repair-scael' has no meaning"),
        ("type=TanhComponent dim=two", "dim must be a whole number, not 'two'"),
        ("type=TanhComponent", "needs dim="),
        ("type=PnormComponent input-dim=5 output-dim=2", r"input-dim \(5\) must be a multiple of output-dim \(2\)"),
        ("type=AffineComponent input-dim=9999999 output-dim=9999999", "has over"),
        ("type=FixedAffineComponent matrix='touch made |'", "is a command"),
        ("type=FixedAffineComponent matrix=absent.mat", "no file 'absent.mat'"),
        ("type=PermuteComponent column-map=0,0", "each column once"),
        ("type=CompositeComponent num-components=1 component1='type=ConstantComponent output-dim=1'", "cannot hold"),
    ],
)
def test_a_mistake_in_a_component_names_its_line(settings, message):
    with pytest.raises(PlaitError, match=rf"(?s)config:2: .*{message}"):
        kaldi.from_config(f"input-node name=input dim=2\ncomponent name=c {settings}")


def test_a_matrix_file_has_the_bias_last(tmp_path):
    (tmp_path / "m").write_text("[ 1 2 3\n 4 5 6 ]")
    line = ConfigLine(f"component type=AffineComponent matrix='{tmp_path / 'm'}'", "")
    weights, bias = components.from_config(line, np.random.default_rng(0)).parameters()
    assert (weights.tolist(), bias.tolist()) == ([[1, 2], [4, 5]], [3, 6])


AFFINE = "<LearningRate> 0.5 <LinearParams> [ 1 2 ] <BiasParams> [ 3 ]"
NATURAL = "<RankIn> 1 <RankOut> 1 <UpdatePeriod> 4 <NumSamplesHistory> 2000 <Alpha> 4"
STATISTICS = "<ValueAvg> [ 1 ] <DerivAvg> [ 2 ] <Count> 4"
TDNN = (
    "<LearningRate> 0.5 <TimeOffsets> [ 0 ] <LinearParams> [ 1 2 ] <BiasParams> [ ] <OrthonormalConstraint> 0"
    " <UseNaturalGradient> T <NumSamplesHistory> 9"
)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("Affine", f"{AFFINE} <IsGradient> F", AFFINE),
        (
            "NaturalGradientAffine",
            f"{AFFINE} {NATURAL} <MaxChangePerSample> 0.1 <IsGradient> F <UpdateCount> 0"
            " <ActiveScalingCount> 0 <MaxChangeScaleStats> 0",
            f"{AFFINE} {NATURAL}",
        ),
        ("NoOp", f"<Dim> 1 {STATISTICS} <NumDimsSelfRepaired> 0", "<Dim> 1 <BackpropScale> 1"),
        ("Normalize", f"<Dim> 1 {STATISTICS}", "<InputDim> 1 <TargetRms> 1 <AddLogStddev> F"),
        (
            "Tanh",
            "<Dim> 1 <ValueSum> [ 4 ] <DerivSum> [ 8 ] <Count> 4",
            f"<Dim> 1 {STATISTICS} <OderivRms> [ ] <OderivCount> 0 <NumDimsSelfRepaired> 0 <NumDimsProcessed> 0",
        ),
        ("Tdnn", f"{TDNN} <Alpha> 3 <RankInOut> 1 1", f"{TDNN} <AlphaInOut> 3 3 <RankInOut> 1 1"),
        (
            "Dropout",
            "<Dim> 1 <DropoutProportion> 0.5",
            "<Dim> 1 <DropoutProportion> 0.5 <DropoutPerFrame> F <TestMode> F",
        ),
        (
            "PerElementOffset",
            "<LearningRate> 1 <Offsets> [ 2 ] <IsGradient> F",
            "<LearningRate> 1 <Offsets> [ 2 ] <Dim> 1 <UseNaturalGradient> T",
        ),
    ],
)
def test_old_layouts_are_written_as_new_ones(name, old, new):
    tag, stream = f"{name}Component>", io.BytesIO()
    components.write(components.read(reader(f"<{tag} {old} </{tag}")), Writer(stream, binary=False))
    assert stream.getvalue().decode().split() == f"<{tag} {new} </{tag}".split()


def test_doubles_and_compressed_matrices_are_read():
    doubles = b"\0BDM \4\1\0\0\0\4\2\0\0\0" + struct.pack("<dd", 1.5, -2)
    assert reader(doubles).matrix().tolist() == [[1.5, -2]]
    assert reader(b"\0BCM3 " + struct.pack("<ffiiBB", 1, 510, 1, 2, 0, 255)).matrix().tolist() == [[1, 511]]
    assert reader(b"\0BCM2 " + struct.pack("<ffiiHH", 1, 65535, 2, 1, 7, 9)).matrix().tolist() == [[8], [10]]
    by_columns = struct.pack("<ffii4H5B", 0, 65535, 5, 1, 0, 128, 256, 319, 0, 32, 64, 193, 255)
    assert reader(b"\0BCM " + by_columns).matrix().tolist() == [[0], [64], [128], [257], [319]]


def test_an_ordinary_topology_survives_both_forms(recorded):
    text = (recorded / "acoustic.txt").read_text().replace("<ForwardPdfClass> 0 <SelfLoopPdfClass> 1", "<PdfClass> 0")
    start, end = text.index("<Tuples>"), text.index("<LogProbs>")
    text = text[:start] + "<Triples> 2 1 0 0 2 0 1 </Triples> " + text[end:]
    (recorded / "given").write_text(text)
    kaldi.load("given").save("binary")
    kaldi.load("binary").save("text", binary=False)
    assert (recorded / "text").read_text().split("<Nnet3>")[0].split() == text.split("<Nnet3>")[0].split()


def test_a_text_model_may_be_saved_by_any_editor(recorded):
    text = (recorded / "acoustic.txt").read_text()
    (recorded / "edited").write_bytes(("\ufeff\n" + text.replace(" <", "\t<")).replace("\n", "\r\n\r\n").encode())
    assert files.is_model((recorded / "edited").read_bytes()[:32])
    assert not files.is_model(b"<Nnet> ")
    np.testing.assert_array_equal(
        kaldi.load("edited").parameter_vector(), kaldi.load("acoustic.txt").parameter_vector()
    )


def test_damage_is_reported_with_file_position_and_token(recorded):
    data = (recorded / "dense.raw").read_bytes()
    (recorded / "bad").write_bytes(data.replace(b"<TimeOffsets>", b"<TimeOffsetz>", 1))
    place = data.index(b"<TimeOffsets>")
    with pytest.raises(PlaitError, match=rf"'bad' at byte {place}, in component 'tdnn'.*found '<TimeOffsetz>'"):
        kaldi.load("bad")
    text = (recorded / "edited.txt").read_text()
    (recorded / "bad").write_text(text.replace("<Epsilon> 0.001", "<Epsilon> small"))
    line = text[: text.index("<Epsilon>")].count("\n") + 1
    with pytest.raises(PlaitError, match=rf"'bad' at line {line}, .*after <Epsilon>: expected a number, found 'small'"):
        kaldi.load("bad")


@pytest.mark.parametrize("name", ["acoustic.mdl", "acoustic.txt", "cells.trained", "shapes.trained", "examples.ark"])
def test_any_damage_is_a_plait_error(recorded, name):
    data, rng, refused = (
        (recorded / name).read_bytes()[: 8000 if name.endswith("ark") else None],
        np.random.default_rng(0),
        0,
    )
    for _ in range(60):
        place = rng.integers(len(data))
        patch = [bytes([rng.integers(256)]), b"\xff\xff\xff\x7f", b"", b"-"][rng.integers(4)]
        (recorded / "bad").write_bytes(data[:place] + patch + data[place + rng.choice([len(patch), 9, len(data)]) :])
        try:
            read_examples("ark:bad") if name.endswith("ark") else kaldi.load("bad")
        except PlaitError:
            refused += 1
    assert refused > 20


def test_a_model_is_saved_all_or_nothing(tmp_path):
    def save(version):
        kaldi.from_config(f"input-node name=input dim={version}\noutput-node name=output input=input").save("model")

    check_all_or_nothing(tmp_path, save, lambda: kaldi.load("model").inputs)


def test_saving_runs_no_command(recorded):
    with pytest.raises(PlaitError, match="is a command"):
        kaldi.load("speaker.raw").save("| cat")


def test_text_loses_no_digit_and_adds_few():
    bits = np.random.default_rng(0).integers(2**32, size=(700, 100), dtype=np.uint32)
    values, stream = np.where(np.isnan(bits.view("f")), np.float32(np.inf), bits.view("f")), io.BytesIO()
    values[0, :6] = 0.1, -0.0, 1e-5, 1234567, 1 / 3, np.nan
    values[1] = 2.0 ** np.arange(-50, 50)
    Writer(stream, binary=False).matrix(values)
    assert stream.getvalue().startswith(b" [\n  0.1 -0 1e-05 1234567 0.333333343 nan ")
    np.testing.assert_array_equal(reader(stream.getvalue()).matrix(), values)


def test_examples_in_text(tmp_path):
    (tmp_path / "e").write_text(
        "a <Nnet3Eg> <NumIo> 2 <NnetIo> input <I1V> 2 <I1> 0 -1 0 <I1> 1 300 2 [ 1\n 2 ] </NnetIo>\n"
        "<NnetIo> output <I1V> 1 <I1> 0 0 0 rows=1 dim=3 [ 2 0.5 0 0.25 ] </NnetIo> </Nnet3Eg>"
    )
    (tmp_path / "list").write_text(f"b {tmp_path / 'e'}:2\n")
    for table, expected in ((f"ark:{tmp_path / 'e'}", "a"), (f"scp:{tmp_path / 'list'}", "b")):
        ((key, example),) = read_examples(table)
        assert key == expected
        assert example["input"].indexes.tolist() == [[0, -1, 0], [1, 300, 2]]
        assert example["input"].features.tolist() == [[1], [2]]
        assert example["output"].features.dense().tolist() == [[0.25, 0, 0.5]]
