"""A small file that declares an absurd size or depth is refused, without first taking the memory."""

import struct
import tracemalloc

import pytest
from readers import writers

from fuzz.targets import load, samples
from fuzz.targets.data import READERS, minibatches, write_data_files
from plait import PlaitError, io, load_model
from support import configurations

HUGE = struct.pack("<i", 2**31 - 1)
NODES = "input-node name=input dim=3\noutput-node name=output input="
CBF = writers.cbf([("x", 2, False, "f")], [[([[1, 2]],)]])
(LEGACY,) = samples("files/fixtures/cntk_legacy_convnet.model")
MATRIX = LEGACY.index("unnamed\0".encode("utf-16-le")) + 20
DOUBLINGS = "".join(f"a{n + 1} = $a{n}$$a{n}$\n" for n in range(60))
ENTITIES = "".join(f'<!ENTITY a{n + 1} "{f"&a{n};" * 10}">' for n in range(12))


def overwritten(data, at, new=HUGE):
    return data[:at] + new + data[at + len(new) :]


def refusal(read, *arguments):
    tracemalloc.start()
    try:
        with pytest.raises(PlaitError) as caught:
            read(*arguments)
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()
    return str(caught.value)


CASES = [
    ("legacy", overwritten(LEGACY, MATRIX), "it ends after"),
    ("cbf", overwritten(CBF, 16), "bytes should follow"),
    ("cbf", overwritten(CBF, len(CBF) - 16), "bytes should follow"),
    ("cbf", overwritten(CBF, CBF.rindex(writers.CBF_MAGIC) + 8), "bytes should follow"),
    ("config", "command = " + "[" * 100_000, "nest more than 200"),
    ("config", f"a0 = xx\n{DOUBLINGS}command = $a60$", "variables expand to more than"),
    ("config", "command = a*2000000000", "at most 100000 items"),
    ("brainscript", "a[i:0..2000000000] = i ; outputNodes = a", "an array may have"),
    ("brainscript", "f (s) = if s == '' then s else f (s + s) ; outputNodes = f ('a')", "a string may have"),
    ("brainscript", "outputNodes = Parameter (2000000000, 2000000000)", "elements at most"),
    ("kaldi-config", NODES + "Offset(" * 10_000 + "input" + ",1)" * 10_000, "nest at most 128"),
    ("kaldi-config", NODES + "Offset(input, 1000000)", "frames away"),
    ("kaldi-config", NODES + "Offset(Round(input, 1000), 9999)", "not computable"),
    ("kaldi-config", NODES + "a\ncomponent name=a type=LinearComponent input-dim=99999 output-dim=99999", "has over"),
    ("kaldi-file", b"k \0BFM \4" + HUGE + b"\4" + HUGE, "does not fit"),
    ("kaldi-file", b"k \0B<Nnet3Eg> <NumIo> \4" + HUGE + b"<NnetIo> a <I1V> \4" + HUGE, "ends too early"),
]


@pytest.mark.parametrize(("parser", "data", "complaint"), CASES, ids=[f"{case[0]}: {case[2]}" for case in CASES])
def test_a_parser_refuses(parser, data, complaint):
    assert complaint in refusal(load(parser).run, data.encode() if isinstance(data, str) else data)


@pytest.mark.parametrize(
    ("reader", "file", "data", "complaint"),
    [
        ("speech", "plain.htk", HUGE[::-1] + writers.htk([[1, 2]])[4:], "does not match its size"),
        ("speech", "mlf", '#!MLF!#\n"a.lab"\n0 1e18 sil\n.\n', "at most 4,194,304 frames"),
        ("images", "image.png", b"P5 9000 9000 255 ", "above the limit"),
        ("images", "mean", f'<!DOCTYPE a [<!ENTITY a0 "1">{ENTITIES}]><a>&a12;</a>', "not a mean image"),
    ],
    ids=["features", "labels", "pixels", "entities"],
)
def test_a_reader_refuses(reader, file, data, complaint):
    write_data_files()
    writers.save(file, data)
    assert complaint in refusal(minibatches, READERS[reader])


@pytest.mark.parametrize(
    ("nodes", "complaint"),
    [
        ("big = Constant <value_ints = [1000000, 1000000]> () y = Expand (x, big)", "past the limit"),
        ("big = Constant <value_ints = [4000000000]> () y = Tile (x, big)", "past the limit"),
    ],
)
def test_onnx_refuses(nodes, complaint):
    from support.onnx_models import imported, parsed

    assert complaint in refusal(imported, parsed(f"g (float[1] x) => (float y) {{ {nodes} }}"))


@pytest.mark.parametrize("opset", [0, 2**40])
def test_an_opset_that_does_not_exist_is_refused(opset):
    from support.onnx_models import imported, parsed

    assert f"opset {opset}" in refusal(imported, parsed("g (float x) => (float y) { y = Neg (x) }", opset))


def test_short_samples_do_not_stand_for_gigabytes_of_zeros():
    text = io.CTFDeserializer(writers.save("data", "|x 1\n" * 1000), {"x": io.StreamDef("x", 10**7)})
    assert "data:1: the field 'x' has 1 values" in refusal(lambda: io.MinibatchSource(text).next_minibatch(1))


def test_a_name_too_long_for_the_system_is_a_missing_file():
    assert "there is no file" in refusal(load_model, "m" * 5000)
    job = f"{configurations.CONFIG}modelPath = {'m' * 5000}\n".encode()
    configurations.write_data("data.ctf", configurations.X, configurations.Y)
    assert "there is no model" in refusal(
        load("config").run, job + b"command = train : test\ntest = [ modelPath = absent ]"
    )
