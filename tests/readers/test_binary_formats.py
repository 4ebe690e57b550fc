import json
import struct
from pathlib import Path

import pytest
from readers import samples, writers
from readers.writers import read_all, save

import plait as C
from plait.io import CBFDeserializer, HTKFeatureDeserializer, HTKMLFBinaryDeserializer, HTKMLFDeserializer, StreamDef

RECORDED = json.loads(Path(__file__).with_name("recorded.json").read_text())


def speech(scp="both.scp", mlf="labels.mlf", states="states", **options):
    features = HTKFeatureDeserializer({"x": StreamDef(shape=2, scp=scp, **options)})
    return [features, HTKMLFDeserializer(states, {"y": StreamDef(shape=3, mlf=mlf)})]


@pytest.mark.parametrize("name", RECORDED)
def test_values_are_those_that_cntk_reads(name, small_chunks):
    deserializers, options = samples.cases(C.io)[name]
    assert read_all(C, deserializers, **options) == RECORDED[name]


def test_cbf_in_double_precision():
    save("data.cbf", writers.cbf([("x", 2, False, "d"), ("y", 2, True, "d")], [[([[0.1, 0.2]], [{1: 0.3}])]]))
    deserializer = CBFDeserializer("data.cbf", {"x": StreamDef(shape=(2, 1))})
    assert read_all(C, deserializer) == {"x": [[[[0.1], [0.2]]]], "y": [[[0, 0.3]]]}
    for stream, words in [(StreamDef("z"), "no field 'z'; it has 'x', 'y'"), (StreamDef("x", 3), "2 values, not 3")]:
        with pytest.raises(C.DataError, match=f"(?s){words}.*test_binary_formats.py"):
            read_all(C, CBFDeserializer("data.cbf", {"a": stream}))


def damaged(data):
    for n in range(len(data)):
        yield data[:n]
        yield data[:n] + b"\xff" + data[n + 1 :]


def refusals(name, data, deserializer):
    """How many damaged copies are refused by name. The others must still give valid sparse matrices."""
    count = 0
    for copy in damaged(data):
        save(name, copy)
        try:
            for each in C.io.MinibatchSource(deserializer, max_sweeps=1).next_minibatch(99).values():
                assert not each.is_sparse or each.data._batch.rows.check_format() is None
        except C.DataError as error:
            count += name in str(error)
    return count


def test_damaged_binary_files_are_refused():
    data = writers.cbf(samples.CBF_FIELDS, samples.CBF_CHUNKS)
    assert refusals("data.cbf", data, CBFDeserializer("data.cbf")) > 1.5 * len(data)
    data = writers.binary_mlf({"a": [(1, 1), (2, 2)]}, 2)
    labels = HTKMLFBinaryDeserializer({"y": StreamDef(shape=3, mlf="labels.bin")})
    assert refusals("labels.bin", data, labels) == 2 * len(data) - 1  # Any key is valid.


@pytest.mark.parametrize("change", [("\n", "\r\n"), ("\n", "\r"), ("\n", " \t\n\n"), (" ", "\t "), ("00000", "e5")])
def test_forms_of_the_text_files(change):
    samples.speech_files()
    for name in ("both.scp", "labels.mlf", "states"):
        save(name, "\ufeff" + Path(name).read_text().replace(*change).rstrip())
    assert read_all(C, speech()) == RECORDED["mlf"]


def test_whole_files_and_class_numbers():
    Path("data").mkdir()
    save("data/a.mfc", writers.htk([[1, 2], [3, 4]]))
    save("data/b.mfc", writers.htk([[5, 6]] * 3))
    scripts = [save("a.scp", "data/a.mfc\n"), save("b.scp", ".../data/b.mfc\n")]
    save("labels.mlf", '#!MLF!#\n"*/a.lab"\n0 1 s 2\n1 2 t 0\n.\n"*/b.lab"\n0 3 s 2\n.\n')
    with pytest.warns(RuntimeWarning, match="max_sequence_length=2"):
        found = read_all(C, speech(scripts, states=None, max_sequence_length=2))
    assert found == {"x": [[[1, 2], [3, 4]]], "y": [[[0, 0, 1], [1, 0, 0]]]}


def test_long_utterances_are_skipped_only_on_request():
    save("frames", writers.htk([[1]] * 70_000))

    def frames_read(**options):
        stream = StreamDef(shape=1, scp=save("script", "a=frames\nb=frames[0,1]\n"), **options)
        source = C.io.MinibatchSource(C.io.HTKFeatureDeserializer({"x": stream}), max_sweeps=1, trace_level=0)
        return source.next_minibatch(10**6)[source["x"]].num_samples

    assert (frames_read(), frames_read(max_sequence_length=65535)) == (70_002, 2)


def test_labels_that_are_cut_between_two_utterances_are_refused():
    samples.speech_files()
    text = Path("labels.mlf").read_text()
    save("labels.mlf", text[: text.index("\n.\n") + 3])
    with pytest.raises(C.DataError, match=r"labels\.mlf lacks the sequence"):
        read_all(C, speech())


def test_a_chunk_with_more_sequences_than_the_header_says_is_refused():
    data = bytearray(writers.cbf([("x", 1, False, "f")], [[([[0]],), ([[0]],)]]))
    data[-16] = 1
    with pytest.raises(C.DataError, match="bytes after its 1 sequences"):
        read_all(C, C.io.CBFDeserializer(save("data", bytes(data))))


def test_a_text_file_is_joined_by_the_names_of_utterances():
    samples.speech_files()
    speakers = C.io.CTFDeserializer(save("speakers.ctf", "b |s 2\na |s 1\n"), {"s": StreamDef("s", 1)})
    assert read_all(C, [speech()[0], speakers])["s"] == [[[1]], [[2]]]


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("both.scp", "[3,4]", "[3,5]", "both.scp:2: .* has 5 frames, so not the frames 3 to 5"),
        ("both.scp", "[3,4]", "[3-4]", "both.scp:2: '.3-4.' is not a range"),
        ("both.scp", "=both", "=other", "both.scp:1: cannot read .*other.htk"),
        ("both.scp", "=both.htk", "=states", "both.scp:1: .*states is not an HTK feature file"),
        ("both.scp", "=both", "=wide", "both.scp:1: .* has 3 features in a frame, not 2"),
        ("states", "oh", "ah", "states:3: the label 'ah' is listed twice"),
        ("states", "sil", "a\nsil", "labels.mlf:7: the label 'oh' is class 3, but there are 3"),
        ("labels.mlf", "#!MLF!#", "", "labels.mlf:2: a master label file starts with"),
        ("labels.mlf", "sil", "pause", "labels.mlf:3: the label 'pause' is not in the mapping"),
        ("labels.mlf", "sil\n.", "sil", "labels.mlf:4: .*lacks its full stop"),
        ("labels.mlf", "1 oh\n.", "1 oh", "labels.mlf:9: .*only a full stop"),
        ("labels.mlf", "\n100000", "\n200000", "labels.mlf:7: the label covers frames 2 to 3, but must go on from 1"),
        ("labels.mlf", "200000", "2e15", "labels.mlf:3: an utterance may have at most"),
    ],
)
def test_a_bad_line_is_named(name, old, new, words):
    samples.speech_files()
    save("wide.htk", writers.htk([[0, 0, 0]] * 3))
    save(name, Path(name).read_text().replace(old, new))
    with pytest.raises(C.DataError, match=f"(?s){words}"):
        read_all(C, speech())


def test_a_header_that_declares_an_absurd_size():
    samples.speech_files()
    save("both.htk", struct.pack(">iiHH", 2**31 - 1, 1, 8, 9) + bytes(40))
    with pytest.raises(C.DataError, match="header does not match its size"):
        read_all(C, speech())


def test_lattices_are_refused_by_name():
    with pytest.raises(C.UnsupportedError, match="LatticeDeserializer"):
        C.io.LatticeDeserializer("lattices", {"lattice": StreamDef()})
