"""The reader blocks give the data that was written, in the minibatches that their keys ask for."""

import base64
import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from readers import writers
from readers.writers import save

import plait as P
from plait._src.base.errors import DataError
from plait._src.cntk.brainscript.config import ConfigError, parse
from plait._src.cntk.brainscript.config.unread import unread_keys
from plait._src.cntk.brainscript.readers import lines, open_reader
from plait._src.data import ctf as _ctf
from plait._src.data import reader as _reader

TEXT = "readerType = CNTKTextFormatReader ; file = data ; input = [ x = [ dim = 1 ; format = dense ] ]"
TABLE = """readerType = UCIFastReader ; file = data ; x = [ start = 1 ; dim = 2 ]
           y = [ start = 0 ; dim = 1 ; labelDim = 3 ; labelMappingFile = names ]"""
WORDS = """readerType = LMSequenceReader ; file = data ; x = [ dim = 0 ]
           a = [ labelType = category ; labelMappingFile = names ] ; y = [ labelType = nextWord ]"""
TAGGED = """readerType = LUSequenceReader ; file = data ; nbruttsineachrecurrentiter = 3 ; x = [ dim = 0 ]
            a = [ labelType = category ; token = words ; endSequence = EOS ] ; y = [ labelDim = 3 ; token = names ]"""
SPEECH = """readerType = HTKMLFReader ; x = [ dim = 1 ; scpFile = scp ]
            y = [ mlfFile = mlf ; labelDim = 3 ; labelMappingFile = names ]"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("names", "A\r\nB\r\nC\r\n")


@pytest.fixture
def small_chunks(monkeypatch):
    for module in (_ctf, _reader, lines):
        monkeypatch.setattr(module, "CHUNK_BYTES", 48)


def opened(settings, *, training=False, dtype=np.float32, options=None, **shapes):
    root = parse(f"reader = [ {settings} ]")
    inputs = {name: P.sequence.input_variable(shape, dtype=dtype, name=name) for name, shape in shapes.items()}
    reader = open_reader(root.block("reader"), inputs, training=training, **options or {})
    assert unread_keys(root, root.block("reader")) == []
    return reader


def stream(minibatch, name):
    (value,) = (value for variable, value in minibatch.data.items() if variable.name == name)
    return [rows.toarray() if value.is_sparse else rows for rows in value.as_sequences()]


def numbers(minibatches, name="x"):
    """Each sample's one value, or the index of its largest, by minibatch and sequence."""
    return [
        [(rows[:, 0] if rows.shape[1] == 1 else rows.argmax(1)).tolist() for rows in stream(minibatch, name)]
        for minibatch in minibatches
    ]


def firsts(minibatches):
    return [[sequence[0] for sequence in minibatch] for minibatch in numbers(minibatches)]


def write_sequences(*lengths):
    save("data", "".join(f"{n} |x {10 * n + t}\n" for n, length in enumerate(lengths) for t in range(length)))


def test_an_epoch_is_a_sweep_or_reads_on_from_the_last():
    write_sequences(*[1] * 5)
    reader = opened(TEXT, x=1)
    assert firsts(reader.epoch(2)) == firsts(reader.epoch(2)) == [[0, 10], [20, 30], [40]]
    reader.rewind()
    assert [firsts(reader.epoch(2, 3)) for _ in range(2)] == [[[0, 10], [20]], [[30, 40], [0]]]
    reader.skip_epochs(3, 3)
    assert firsts(reader.epoch(2, 3)) == [[40], [0, 10]]


def test_a_sequence_belongs_to_the_epoch_in_which_it_starts():
    write_sequences(3, 3, 1, 3)
    reader = opened(TEXT, x=1)
    assert [firsts(reader.epoch(4, 4)) for _ in range(3)] == [[[0], [10]], [[20, 30]], [[0]]]


@pytest.mark.parametrize(
    ("setting", "training", "shuffles"),
    [("", True, True), ("", False, False)]
    + [(f"randomize = {word}", False, True) for word in ('"auto"', "Auto", "true", "100")]
    + [(f"randomize = {word}", True, False) for word in ("None", "false", "0")],
)
@pytest.mark.parametrize("kind", [TEXT, "readerType = UCIFastReader ; file = table ; x = [ start = 0 ; dim = 1 ]"])
def test_randomize(kind, setting, training, shuffles):
    write_sequences(*[1] * 20)
    save("table", "".join(f"{10 * n}\n" for n in range(20)))
    reader = opened(f"{kind} ; {setting}", training=training, x=1)
    (first,), (second,) = firsts(reader.epoch(20)), firsts(reader.epoch(20))
    assert sorted(first) == sorted(second) == list(range(0, 200, 10))
    assert (first != second) == (first != sorted(first)) == shuffles


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("randomize = maybe", r"(?s)reader.randomize is 'maybe'.*true, false, auto.*:1:\d+"),
        ("skipSequenceIds = auto", "skipSequenceIds is 'auto'.*true or false"),
        ("readerType = CNTKTextFormatReadr", "Did you mean 'CNTKTextFormatReader'"),
        ("readerType = DSSMReader", "does not have that reader"),
        (
            "input = { xx = { dim = 1 ; format = dense } }",
            "no stream feeds the network's input 'x'; the streams are 'xx'",
        ),
        ("file = pair ; input = [ x = [ dim = 2 ] ]", "a sample has 2 values, but the network's input 'x' takes 1"),
        ("frameMode = true ; truncated = true", "frames cannot be cut"),
    ],
)
def test_mistakes_in_the_block(settings, message):
    write_sequences(1)
    save("pair", "|x 1 2\n")
    with pytest.raises(ConfigError, match=message):
        opened(f"{TEXT} ; {settings}", x=1)


def test_data_of_another_form_is_explained_once_whatever_max_errors_allows():
    save("data", "0\t|S0 3:1\t|S1 2:1\n0\t|S0 29:1\t|S1 68:1\n" + "1\t|S0 3:1\t|S1 50:1\n")
    settings = "readerType = CNTKTextFormatReader ; file = data ; maxErrors = 100 ; input = [ x = [ %s ] ]"
    with pytest.raises(DataError) as caught:
        opened(settings % "alias = s ; dim = 29 ; format = sparse", x=29)
    assert "data:1: the sequence that starts here has no field 's'" in str(caught.value)
    assert "'S0' (sparse, indices up to 29), 'S1' (sparse, indices up to 68)" in str(caught.value)
    with pytest.raises(DataError, match=r"(?s)data:2: the index '68'.*expects 'S1' \(sparse, dim 41\) for x"):
        opened(settings % "alias = S1 ; dim = 41 ; format = sparse", x=41)
    with pytest.raises(DataError, match='set format = "sparse"'):
        opened(settings % "alias = S1 ; dim = 69 ; format = dense", x=69)


def test_max_errors_skips_bad_lines_with_a_warning():
    save("data", "|x 1\n|x oops\n|x 3\n")
    seen = []
    assert firsts(opened(f"{TEXT} ; maxErrors = 1", options={"warn": seen.append}, x=1).epoch(9)) == [[1, 3]]
    assert len(seen) == 1 and seen[0].startswith("data:2: 'oops'")


def test_streams_are_fitted_to_their_inputs_and_others_are_not_read():
    save("data", "|a 1 2 3 4 5 6 |b 2:1 |c 299:2 |d junk\n")
    settings = """readerType = CNTKTextFormatReader ; file = data
        input = [ A = [ alias = a ; dim = 6 ; format = dense ]
        b = [ dim = 3 ; format = sparse ] ; c = [ dim = 300 ; format = sparse ] ; d = [ dim = 1 ; format = dense ] ]"""
    reader = opened(settings, a=(2, 3), b=3, c=300)
    (minibatch,) = reader.epoch(9)
    assert stream(minibatch, "a")[0].tolist() == [[[1, 2, 3], [4, 5, 6]]]
    assert numbers([minibatch], "b") == [[[2]]] and stream(minibatch, "c")[0][0, 299] == 2
    assert [value.is_sparse for value in minibatch.data.values()] == [False, False, True]
    assert reader.check() == "data: 1 sequences of 1 samples in all, for A, b, c"


def test_double_precision_keeps_every_digit():
    values = [0.1, -1234.56789012345, 1e300, 2.5e-310, 2.0**53 - 1]
    save("data", "".join(f"|x {value!r}\n" for value in values))
    np.testing.assert_allclose(firsts(opened(TEXT, dtype=np.float64, x=1).epoch(9))[0], values, rtol=1e-13, atol=0)
    assert firsts(opened(TEXT, dtype=np.float64, x=1).epoch(2))[0] == values[:2]
    with pytest.raises(DataError, match=r"data:3: .* too large for float32"):
        opened(TEXT, x=1)


@pytest.mark.parametrize("setting", ["skipSequenceIds = true", "frameMode = true"])
def test_lines_as_sequences(setting):
    write_sequences(2, 1)
    assert numbers(opened(f"{TEXT} ; {setting}", x=1).epoch(9)) == [[[0], [1], [10]]]


def test_the_stream_that_defines_the_size_counts_though_no_input_reads_it():
    save("data", "0 |x 0 |n 0\n0 |x 1\n1 |x 10 |n 0\n1 |x 11\n")
    reader = opened(f"{TEXT} ; input = [ n = [ dim = 1 ; format = dense ; definesMBSize = true ] ]", x=1)
    assert [(minibatch.samples, minibatch.sequences) for minibatch in reader.epoch(2)] == [(2, 2)]


def test_writing_keeps_the_order_and_names_the_sequences():
    save("data", "7 |x 1\n7 |x 2\n3 |x 3\n")
    reader = opened(f"{TEXT} ; randomize = true", options={"writing": True}, x=1)
    assert [(minibatch.ids, minibatch.keys) for minibatch in reader.epoch(2)] == [([7], ["7"]), ([3], ["3"])]


@pytest.mark.parametrize(
    ("settings", "size", "nominal"), [("truncationLength = 2", 4, 4), ("nbruttsineachrecurrentiter = 2", 2, 4)]
)
def test_truncation_carries_sequences_on(settings, size, nominal):
    write_sequences(5, 2, 3)
    reader = opened(f"{TEXT} ; randomize = false ; {settings}", training=True, options={"truncated": True}, x=1)
    minibatches = list(reader.epoch(size))
    assert numbers(minibatches) == [[[0, 1], [10, 11]], [[2, 3], [20, 21]], [[4], [22]]]
    assert [next(iter(x.data.values())).mask[:, 0].tolist() for x in minibatches] == [[2, 2], [1, 2], [1, 1]]
    assert reader.nominal_size(size) == nominal


def write_sentences(count):
    rng = np.random.default_rng(0)
    save("data", "".join(" ".join(rng.choice(list("ABC"), rng.integers(3, 8))) + "\n" for _ in range(count)))


@pytest.mark.parametrize("epoch_size", [0, 37])
@pytest.mark.parametrize(
    "settings",
    [
        TEXT,
        f"{TEXT} ; randomizationWindow = 20 ; sampleBasedRandomizationWindow = true",
        f"{TEXT} ; truncated = true ; truncationLength = 2",
        f"{WORDS} ; nbruttsineachrecurrentiter = 0",
        f"{WORDS} ; nbruttsineachrecurrentiter = 3:2 ; randomize = 30",
    ],
    ids=range(5),
)
def test_positions_are_restored_exactly_and_workers_share_each_minibatch(settings, epoch_size, small_chunks):
    is_text = settings.startswith(TEXT)
    write_sequences(*[3, 1, 4, 2, 5] * 4) if is_text else write_sentences(25)
    reader, other = (opened(settings, training=True, x=1 if is_text else 3) for _ in range(2))
    for size in (5, 9, 4):
        start, seen, positions = reader.position, [], []
        for minibatch in reader.epoch(size, epoch_size):
            seen.append(minibatch)
            positions.append(json.loads(json.dumps(reader.position)))
        other.position = positions[1]
        assert numbers(other.epoch(size, epoch_size)) == numbers(seen[2:])
        assert other.position == reader.position
        shares = []
        for worker in range(2):
            other.position = start
            shares.append(
                [numbers([x])[0] if x.data else [] for x in other.epoch(size, epoch_size, workers=2, worker=worker)]
            )
        assert [sorted(a + b) for a, b in zip(*shares, strict=True)] == list(map(sorted, numbers(seen)))


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("B 1.5 2\nA -3 4e1\nC 5 6\n", ""),
        ("\ufeffB\t1.5\t2\r\n\r\n A  -3 +40 \r\nC 5. 6", ""),
        ('\ufeff"B";"1,5";2\n\nA;-3;40;\nC; 5; 6\n;;\n', 'customDelimiter = ";" ; customDecimalPoint = ","'),
        ('"B" "1.5" 2 "a b"\n"A"\t-3 40 ""\nC 5 6 7"\n', ""),
        ("B\t1.5 2\nA\t-3 40\nC\t5 6\n", ""),
        ("B\t\t1.5\t2\n\tA\t-3\t40\nC 5 6\n", 'customDelimiter = " "'),
    ],
)
def test_columns(text, settings):
    save("data", text)
    (minibatch,) = opened(f"{TABLE} ; {settings}", x=2, y=3).epoch(9)
    assert np.concatenate(stream(minibatch, "x")).tolist() == [[1.5, 2], [-3, 40], [5, 6]]
    assert numbers([minibatch], "y") == [[[1], [0], [2]]]


def test_columns_for_regression_in_full_minibatches_that_span_sweeps():
    save("data", "0\n10\n20\n")
    table = "readerType = UCIFastReader ; file = data ; x = [ start = 0 ; dim = 1 ; labelType = regression ]"
    assert firsts(opened(table, x=1).epoch(2, 5)) == [[0, 10], [20], [0, 10]]
    reader = opened(f"{table} ; miniBatchMode = Full", x=1)
    assert firsts(reader.epoch(2)) == firsts(reader.epoch(2)) == [[0, 10]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("D 1 2", "the label 'D' in column 0 .* is not in names"),
        ("A 1", "the line has 2 columns, but the reader needs 3"),
        ("A 1 nan", "column 2 .* 'nan' is not a finite number"),
        ("A 1 2|3", "column 2 .* is not a finite number"),
        ("A 1 1e99", "a value of 'x' is too large for float32"),
        ("A 1 2 3", "the line has 4 columns, and others have 3"),
        ("A\t\t1\t2", "a cell between tabs is empty"),
        ("A,1,2", '(?s:.*)set customDelimiter = ","'),
    ],
)
def test_a_bad_line_of_columns_is_named(line, message, small_chunks):
    save("data", "A 1 2\n" * 20 + f"\n{line}\nB 3 4\n")
    with pytest.raises(DataError, match=f"data:22: {message}"):
        list(opened(TABLE, x=2, y=3).epoch(99))
    tolerant = opened(f"{TABLE} ; maxErrors = 1", options={"warn": lambda message: None}, x=2, y=3)
    assert numbers(tolerant.epoch(99), "y") == [[[0]] * 20 + [[1]]]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
def test_any_text_in_a_cell_leaves_the_columns_in_place(delimiter, quoting, small_chunks):
    notes = ["Room 12", "", " ", f"1{delimiter}2", '5" disk', "two\r\n" * 20, '"', "caf\xe9\xa07", "3 4"] * 3
    with open("data", "w", encoding="utf-8-sig", newline="") as file:
        rows = ([note, "New York" if n % 2 else "Rome", n, -n / 4, note] for n, note in enumerate(notes))
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(rows)
    save("names", "Rome\nNew York\nOslo\n")
    table = f'{TABLE} ; x = [ start = 2 ] ; y = [ start = 1 ] ; customDelimiter = "{delimiter}"'
    (minibatch,) = opened(table, x=2, y=3).epoch(99)
    assert np.concatenate(stream(minibatch, "x")).tolist() == [[n, -n / 4] for n in range(len(notes))]
    assert numbers([minibatch], "y") == [[[n % 2] for n in range(len(notes))]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("A;;2;x", "column 1 .* the cell is empty"),
        ("A;1; ;x", "column 2 .* the cell is empty"),
        ("A;1 2;;x", "column 1 .* '1 2' is not a finite number"),
        (";;;", "column 1 .* the cell is empty"),
        ("A;1.234;2;x", "column 1 .* '1.234' is not a finite number"),
        ("A;1;2", "the line has 3 columns, and others have 4"),
        ("A;1;2;3;x", "the line has 5 columns, and others have 4"),
        ("A 1 2 x", "the line has 1 columns(?s:.*)blanks do not separate"),
        ('A;1;2;"x', "the row cannot be split"),
    ],
)
def test_a_row_whose_cells_are_in_doubt_is_named(line, message, small_chunks):
    save("data", "A;1;2;x\n" * 20 + f"{line}\nB;3;4;x\n")
    with pytest.raises(DataError, match=f"data:21: {message}"):
        list(opened(f'{TABLE} ; customDelimiter = ";" ; customDecimalPoint = ","', x=2, y=3).epoch(99))


def test_tabs_beside_spaces_need_a_delimiter():
    save("data", "Room 12\t1.5\t2.5\nRoom 14\t4.5\t5.5\n")
    with pytest.raises(DataError, match=r"(?s)data:1: a cell between tabs .*customDelimiter"):
        opened(TABLE, x=2).check()
    assert firsts(opened(f'{TABLE} ; x = [ dim = 1 ] ; customDelimiter = "\\t"', x=1).epoch(9)) == [[1.5, 4.5]]


def test_sentences_of_one_length_go_together():
    save("data", "A B C\nA A A B\n\nC B A\nB B C\nC C C A\n")
    filled = f"{WORDS} ; nbruttsineachrecurrentiter = 0"
    assert [len(x) for x in numbers(opened(filled, x=3).epoch(6))] == [1] * 5  # Two sentences of three words need 7.
    minibatches = list(opened(filled, x=3, y=3).epoch(7))
    assert numbers(minibatches) == [[[0, 1], [2, 1]], [[0, 0, 0]], [[1, 1]], [[2, 2, 2]]]
    assert numbers(minibatches, "y")[0] == [[1, 2], [1, 0]]
    assert numbers(opened(filled, y=1).epoch(7), "y")[0] == [[1, 2], [1, 0]]
    written = opened(f"{filled} ; y = [ labelType = none ]", options={"writing": True}, x=3)
    assert numbers(written.epoch(7))[0] == [[0, 1, 2], [0, 0, 0, 1]]
    cut = list(opened(f"{WORDS} ; nbruttsineachrecurrentiter = 2 ; randomize = none", training=True, x=3).epoch(2))
    assert numbers(cut) == [[[0, 1], [2, 1]], [[0, 0], [2, 2]], [[0], [2]], [[1, 1]]]
    assert next(iter(cut[2].data.values())).mask.tolist() == [[1], [1]]


def test_one_block_may_hold_the_keys_of_two_readers():
    save("data", "A B C\n")
    save("text", "|x 2:1\n")
    both = f"{WORDS} ; mode = softmax ; skipSequenceIds = false ; input = [ x = [ dim = 3 ; format = sparse ] ]"
    assert numbers(opened(both, x=3).epoch(9)) == [[[0, 1]]]
    assert numbers(opened(f"{both} ; readerType = CNTKTextFormatReader ; file = text", x=3).epoch(9)) == [[[2]]]


def test_unknown_words_and_short_lines():
    save("data", "A B\nC\nA D C\n")
    assert numbers(opened(f"{WORDS} ; unk = B", x=3).epoch(9)) == [[[0]], [[0, 1]]]
    with pytest.raises(DataError, match="data:2: the line has one word"):
        opened(f"{WORDS} ; unk = B", options={"writing": True}, x=3).check()
    whole = opened(f"{WORDS} ; unk = B ; y = [ labelType = none ]", options={"writing": True}, x=3)
    assert numbers(whole.epoch(9)) == [[[0, 1]], [[2]], [[0, 1, 2]]]
    save("data", "A B C\nA D C\n")
    with pytest.raises(DataError, match="data:2: the word 'D' is not in names"):
        opened(WORDS, x=3).check()
    save("data", "0 |S0 3:1\n")
    with pytest.raises(DataError, match="seems to be in the CNTK text format"):
        opened(WORDS, x=3).check()


def test_word_classes_and_noise():
    save("data", "C A B\n")
    save("classes", "0 6 C 0\n1 1 B 1\n2 1 A 1\n")
    settings = f"{WORDS} ; wordclass = classes ; a = [ labelMappingFile = absent ]"
    (minibatch,) = opened(f"{settings} ; mode = class", y=4).epoch(9)
    assert stream(minibatch, "y")[0].tolist() == [[2, 1, 1, 3], [1, 1, 1, 3]]
    (minibatch,) = opened(f"{settings} ; mode = nce ; noise_number = 500", y=1002).epoch(9)
    pairs = stream(minibatch, "y")[0].reshape(2, 501, 2)
    np.testing.assert_allclose(pairs[:, 0], [[2, np.log(1 / 8)], [1, np.log(1 / 8)]], rtol=1e-6)
    np.testing.assert_allclose(pairs[:, 1:, 1], -np.log(np.where(pairs[:, 1:, 0] == 0, 6 / 8, 1 / 8)), rtol=1e-6)
    assert 0.7 < np.mean(pairs[:, 1:, 0] == 0) < 0.8


def write_speech():
    Path("audio").mkdir()
    save("audio/all", writers.htk([[1], [2], [3], [4], [5]]))
    save("scp", "u.mfc=audio/all[0,2]\nv.mfc=audio/all[3,4]\n")
    save("mlf", '#!MLF!#\n"v.lab"\n0 200000 C\n.\n"u.lab"\n0 100000 A\n100000 300000 B\n.\n')


def test_speech_by_frame_by_utterance_and_with_context():
    write_speech()
    assert numbers(opened(SPEECH, x=1, y=3).epoch(4), "y") == [[[0], [1], [1], [2]], [[2]]]
    assert numbers(opened(f"{SPEECH} ; frameMode = false", x=1, y=3).epoch(99), "y") == [[[0, 1, 1]], [[2, 2]]]
    (written,) = opened(SPEECH, options={"writing": True}, x=1).epoch(3, 3)
    assert (numbers([written]), written.keys) == ([[[1, 2, 3]]], ["u"])
    for window, expected in [("1", [1, 1, 2]), ("3", [1, 1, 2]), ("0:2", [1, 2, 3])]:
        reader = opened(f"{SPEECH} ; x = [ dim = 3 ; contextWindow = {window} ]", x=3)
        assert stream(next(reader.epoch(1)), "x")[0].tolist() == [expected]


def test_speech_whose_labels_have_another_length_is_a_fault():
    write_speech()
    save("scp", "u.mfc=all[0,2]\nv.mfc=all[2,4]\n")
    with pytest.raises(DataError, match="'v' has 3 for 'x', 2 for 'y'"):
        opened(f"{SPEECH} ; prefixPathInSCP = audio", x=1, y=3).check()
    with pytest.warns(match="'v' has 3 for 'x', 2 for 'y'"):
        assert firsts(opened(f"{SPEECH} ; prefixPathInSCP = audio ; maxErrors = 1", x=1, y=3).epoch(9)) == [[1, 2, 3]]


def test_deserializers_are_joined_by_key():
    write_speech()
    save("data", "v |z 20\nu |z 10\n")
    save("list", "mlf\n")
    settings = """deserializers = (
        { type = HTKFeatureDeserializer ; module = HTKDeserializers ; input = { x = { dim = 1 ; scpFile = scp } } } :
        { type = HTKMLFDeserializer ; input = { y = { dim = 3 ; mlfFileList = list ; labelMappingFile = names } } } :
        { type = CNTKTextFormatDeserializer ; file = data ; input = { z = { dim = 1 ; format = dense } } })"""
    minibatches = list(opened(settings, x=1, y=3, z=1).epoch(9))
    assert [numbers(minibatches, name)[0] for name in "xyz"] == [[[1, 2, 3], [4, 5]], [[0, 1, 1], [2, 2]], [[10], [20]]]


def test_writing_keeps_the_utterances_of_a_deserializer_whole():
    write_speech()
    features = "{ type = HTKFeatureDeserializer ; input = { x = { dim = 1 ; scpFile = scp } } }"
    reader = opened(
        f"frameMode = true ; checkData = true ; deserializers = ({features})", options={"writing": True}, x=1
    )
    assert numbers(reader.epoch(9)) == [[[1, 2, 3], [4, 5]]]


def test_a_minibatch_of_frames_ends_with_its_sweep():
    write_speech()
    assert firsts(opened(SPEECH, x=1).epoch(3, 9)) == [[1, 2, 3], [4, 5], [1, 2, 3], [4]]


def test_the_newer_speech_reader_counts_samples_and_not_utterances():
    write_speech()
    settings = f"{SPEECH} ; frameMode = false ; nbruttsineachrecurrentiter = 2"
    assert firsts(opened(settings, x=1).epoch(3)) == [[1, 4]]
    assert firsts(opened(f"{settings} ; readerType = HTKDeserializers", x=1).epoch(3)) == [[1], [4]]


def test_long_utterances_are_left_out():
    write_speech()
    reader = opened(f"{SPEECH} ; frameMode = false ; x = [ maxSequenceSize = 2 ]", options={"warn": print}, x=1)
    assert numbers(reader.epoch(9)) == [[[4, 5]]]


def write_tagged(text):
    save("data", text)
    save("words", "a\nb\nEOS\n<unk>\n")


def test_tagged_words_in_their_context():
    write_tagged("a A\r\nb z B\r\nEOS C\r\nb A\r\n \r\n\r\na B")
    (minibatch,) = opened(f"{TAGGED} ; wordContext = -1:0 ; equalLength = false", x=8, y=3).epoch(99)
    ones = [[np.flatnonzero(row).tolist() for row in rows] for rows in stream(minibatch, "x")]
    assert ones == [[[0, 4], [0, 5, 7], [1, 3, 6]], [[1, 5]], [[0, 4]]]
    assert numbers([minibatch], "y") == [[[0, 1, 2], [0], [1]]]
    assert numbers(opened(TAGGED, y=3).epoch(99), "y") == [[[0, 1, 2]], [[0], [1]]]
    save("map", "a b\n")
    mapped = opened(f"{TAGGED} ; wordMap = map ; a = [ useWordMap = true ]", x=4)
    assert numbers(mapped.epoch(99)) == [[[1, 3, 3]], [[3], [1]]]


@pytest.mark.parametrize("equal", ["true", "false"])
def test_an_epoch_of_tagged_words_starts_the_file_and_counts_sentences(equal, small_chunks):
    write_tagged("".join(f"a {'ABC'[n % 3]}\nb A\nEOS A\n" for n in range(10)))
    reader, tags = opened(f"{TAGGED} ; equalLength = {equal}", training=True, y=3), [0, 1, 2] * 3 + [0]

    def epoch(size, **share):
        minibatches = [x for x in reader.epoch(99, size, **share) if x.data]
        return [sentence for minibatch in numbers(minibatches, "y") for sentence in minibatch]

    assert epoch(1000) == epoch(0) == [[tag, 0, 0] for tag in tags]
    some = epoch(3)
    assert 3 < len(some) <= 6 and some == epoch(3) == epoch(0)[: len(some)]
    assert sorted(epoch(3, workers=2, worker=0) + epoch(3, workers=2, worker=1)) == sorted(some)


@pytest.mark.parametrize(("line", "message"), [("b", "a word and a tag"), ("b D", "'D' is not in names")])
def test_a_bad_line_of_tagged_words_is_named(line, message):
    write_tagged(f"a A\n\na B\n{line}\n")
    with pytest.raises(DataError, match=f"data:4: {message}"):
        list(opened(TAGGED, x=4, y=3).epoch(99))


def test_the_binary_format():
    save("data", writers.cbf([("a", 1, False, "f"), ("y", 3, True, "f")], [[[[[5], [6]], [{2: 1}]]]]))
    minibatches = list(
        opened("readerType = CNTKBinaryReader ; file = data ; input = [ x = [ alias = a ] ]", x=1, y=3).epoch(9)
    )
    assert (numbers(minibatches), numbers(minibatches, "y")) == ([[[5, 6]]], [[[2]]])


def write_images():
    pixels = np.arange(48, dtype=np.uint8).reshape(4, 4, 3) + 100
    Image.fromarray(pixels).save("a.png")
    save("map", ".../a.png\t2\n" * 12)
    return pixels[:, :, ::-1].astype(np.float32)


def opencv(**entries):
    return "<opencv_storage>" + "".join(f"<{key}>{text}</{key}>" for key, text in entries.items()) + "</opencv_storage>"


def test_image_reader_crops_and_subtracts_the_mean():
    pixels = write_images()
    save("mean", opencv(Channel=3, Row=2, Col=2, MeanImg=f"<data>{'1 2 3 ' * 4}</data>"))
    settings = """readerType = ImageReader ; file = map ; y = [ labelDim = 3 ]
        x = [ width = 2 ; height = 2 ; channels = 3 ; cropRatio = 0.5 ; meanFile = mean ; %s ]"""
    centre = (pixels[1:3, 1:3] - [1, 2, 3]).transpose(2, 0, 1)
    minibatches = list(opened(settings % "cropType = Center", x=(3, 2, 2), y=3).epoch(5))
    assert [x.samples for x in minibatches] == [5, 5, 2] and numbers(minibatches, "y")[2] == [[2], [2]]
    np.testing.assert_array_equal(stream(minibatches[2], "x")[0][0], centre)
    (minibatch,) = opened(settings % "hflip = true ; interpolations = linear:cubic", x=(3, 2, 2)).epoch(12)
    assert {x[0, 0, 0, 0] for x in stream(minibatch, "x")} == set(centre[0, 0])
    (minibatch,) = opened(settings % "cropType = random ; hflip = 0", x=(3, 2, 2)).epoch(12)
    assert all(x[0, 0, 0, 0] < x[0, 0, 0, 1] for x in stream(minibatch, "x"))


@pytest.mark.parametrize("kind", ["ImageDeserializer", "Base64ImageDeserializer"])
def test_image_transforms_apply_in_the_order_given(kind):
    pixels = write_images()
    if kind != "ImageDeserializer":
        save("map", b"2\t" + base64.b64encode(Path("a.png").read_bytes()))
    save("pca", opencv(EigVal="<data>9 0 0</data>", EigVec="<data>1 0 0 0 1 0 0 0 1</data>"))
    settings = f"""deserializers = ({{ type = {kind} ; file = map ; input = {{ ignored = {{ labelDim = 3 }}
        x = {{ transforms = ({{ type = Scale ; width = 4 ; height = 4 ; channels = 3 }} %s) }} }} }})"""

    def first(transforms, shape):
        return stream(next(opened(settings % transforms, x=shape).epoch(1)), "x")[0][0]

    np.testing.assert_array_equal(first("", (4, 4, 3)), pixels)
    np.testing.assert_array_equal(first(": { type = Transpose }", (3, 4, 4)), pixels.transpose(2, 0, 1))
    shift = first(": { type = Intensity ; intensityFile = pca ; intensityStdDev = 1 }", (4, 4, 3)) - pixels
    assert not shift[..., :2].any() and shift[0, 0, 2] and np.ptp(shift[..., 2]) < 1e-4
    with pytest.raises(DataError, match=r"takes 3 values, but the data has 12 values"):
        first(": { type = Crop ; sideRatio = 0.5 }", 3)
