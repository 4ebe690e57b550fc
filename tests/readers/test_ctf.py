import random
import tracemalloc

import numpy as np
import pytest
from readers.writers import read_all, save

import plait as C
from plait._src.data import ctf as _ctf
from plait.io import CTFDeserializer, MinibatchSource, StreamConfiguration, StreamDef, StreamDefs

STREAMS = StreamDefs(x=StreamDef("x", 2), y=StreamDef("y", 3, is_sparse=True))
CLEAN = "7 |x 0.5 1000 |y 2:1\n7 |x -2 0\n3 |y 0:0.25 1:-1 |x 4 5\n7 |x 6 7 |y\n"
VALUES = {"x": [[[0.5, 1000], [-2, 0]], [[4, 5]], [[6, 7]]], "y": [[[0, 0, 1]], [[0.25, -1, 0]], [[0, 0, 0]]]}


def read(text, streams=STREAMS, **options):
    return read_all(C, CTFDeserializer(save("data.ctf", text), streams), **options)


@pytest.mark.parametrize("copies", [1, 9])
@pytest.mark.parametrize(
    "change",
    [
        ("", ""),
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", " \n\n \t\n"),
        ("\n", " |# naïve\n|# 3 |# a line of comment\n9 |# and one with an id\n"),
        ("\n", "|other a:b\n"),
        (" ", "\t  "),
        (" |", "|"),
        ("7 |x 0", "\ufeff7 |x 0"),
        ("7 |x -", "|x -"),
        ("7 |x -", "007 |x -"),
        ("0.", "."),
        ("1000", "+1.E+3"),
        ("0.5", "500000000000000000000000e-24"),
        ("2:1", "02:0.75 2:0.25"),
    ],
)
def test_forms_of_a_file(change, copies, small_chunks):
    text = (CLEAN + "8 |x 1 1 |y\n").replace(*change) * copies
    expected = {"x": [*VALUES["x"], [[1, 1]]] * copies, "y": [*VALUES["y"], [[0, 0, 0]]] * copies}
    assert read(text) == read(text.rstrip()) == expected


def test_without_a_first_id_every_line_is_a_sequence():
    assert read("|x 1\n4 |x 2\n4 |x 3\n", [StreamConfiguration("x", 1)]) == {"x": [[[1]], [[2]], [[3]]]}


def test_numbers_are_rounded_as_python_rounds_them():
    rng = np.random.default_rng(0)
    numbers = rng.standard_normal(3000) * 10.0 ** rng.integers(-48, 37, 3000)
    words = [form % x for x in numbers for form in ("%.17g", "%.9g", "%f", "%.3E", "%d")]
    found = read("|x " + " ".join(words), {"x": StreamDef("x", len(words))})["x"][0][0]
    assert found == np.array([float(word) for word in words], np.float32).tolist()


def test_a_flat_stream_feeds_any_shape_of_its_size():
    streams = {"flat": StreamDef("x", 6), "shaped": StreamDef("x", (2, 3))}
    source, x = (
        MinibatchSource(CTFDeserializer(save("data.ctf", "|x 0 1 2 3 4 5"), streams)),
        C.input_variable((2, 1, 3)),
    )
    for data in source.next_minibatch(1).values():
        assert (x * 1).eval({x: data}).tolist() == [[[[0, 1, 2]], [[3, 4, 5]]]]


def test_short_samples_are_refused_or_on_request_skipped():
    text = "|y |x 1 2\n|y |x\n|y |x 4 5\n|y |x 3"
    with pytest.raises(C.DataError, match=r"(?s)data.ctf:2: the field 'x' has 0 values, but its size is 2.*cut short"):
        read(text)
    assert read(text, max_errors=2, trace_level=0)["x"] == [[[1, 2]], [[4, 5]]]


def test_a_name_that_would_shift_the_values_is_not_written():
    with pytest.raises(C.ArgumentError, match="no bar or blank"):
        C.io.sequence_to_cntk_text_format(0, {"room 12": np.ones((1, 2))})


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("1 |x 1 2 3 |y", "'x' has 3 values, but its size is 2"),
        ("1 |x 0,5 2 |y", "'0,5' in the field 'x' is not a finite number"),
        ("1 |x nan 2 |y", "'nan'"),
        ("1 |x 1e 2 |y", "'1e'"),
        ("1 |x - 2 |y", "'-'"),
        ("1 |x 1e39 2 |y", "too large"),
        ("1 |x 0:1 |y", "is_sparse=True"),
        ("1 |x 1 2 |y 1", "is_sparse=False"),
        ("1 |x 1 2 |y -1:1", "index from 0"),
        ("1 |x 1 2 |y 3:1", "index '3' in the field 'y' is not below its size, 3"),
        (f"1 |x 1 2 |y {2**64 + 1}:1", "not below"),
        (f"1 |x 1 2 |y {'9' * 10000}:1", "not below"),
        ("1 |x 1 2 |y |x 1 2", "twice"),
        ("one |x 1 2 |y", "id 'one'"),
        ("1 2 |x 1 2 |y", "id '1 2'"),
        ("1 | x 1 2", "bar must be followed"),
        ("1 2 3", "has no field"),
        ("1 |x 1 2 |z", r"no field 'y'; this line has 'x', 'z'.*test_ctf.py:\d+"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_is_named(line, words, ending, small_chunks):
    lines = [f"{n} |x 1 2 |y" for n in range(100, 120)]
    with pytest.raises(C.DataError, match=f"(?s)data.ctf:22: .*{words}"):
        read(ending.join([*lines, "", line, *lines]))


@pytest.mark.parametrize(
    ("content", "words"), [(b"", "is empty"), ("\n|# only\n", "no usable sequence"), (CLEAN.encode("utf-16"), "UTF-16")]
)
def test_a_file_without_data(content, words):
    with pytest.raises(C.DataError, match=words):
        read(content)


def test_damaged_text_is_read_or_explained():
    rng, outcomes = random.Random(0), set()
    for _ in range(300):
        text = bytearray(CLEAN.encode())
        for _ in range(3):
            text[rng.randrange(len(text))] = rng.choice(b"0123456789 \t\r\n|#:.eE+-xy\xff\x0b")
        try:
            read(bytes(text), trace_level=0)
            outcomes.add("read")
        except C.DataError as error:
            outcomes.add("unexplained" if "cannot read" in str(error) else "explained")
    assert outcomes == {"read", "explained"}


def test_max_errors_skips_sequences_and_counts_each_fault_once(small_chunks):
    text = "".join(f"{n // 2} |x {'?' if n in (3, 31) else n}\n" for n in range(40))
    deserializer = CTFDeserializer(save("data.ctf", text), {"x": StreamDef("x", 1)})
    source = MinibatchSource(deserializer, max_sweeps=3, max_errors=2, randomization_window_in_chunks=1)
    with pytest.warns(RuntimeWarning, match=r"data.ctf:(4|32): "):
        found = source.next_minibatch(999)[source.streams.x].asarray()
    assert sorted(found.ravel()) == sorted([n for n in range(40) if n // 2 not in (1, 15)] * 3)
    with pytest.raises(C.DataError, match=r"(?s)data.ctf:32: .*max_errors=1"):
        read_all(C, deserializer, max_errors=1, trace_level=0)


def test_an_endless_sequence_is_refused(small_chunks, monkeypatch):
    monkeypatch.setattr(_ctf, "_LONGEST_SEQUENCE", 1000)
    with pytest.raises(C.DataError, match="limit"):
        read("0 |x 1 2 |y\n" * 200)


def test_memory_does_not_grow_with_the_file(monkeypatch):
    monkeypatch.setattr(_ctf, "CHUNK_BYTES", 1 << 15)
    deserializer = CTFDeserializer(save("data.ctf", ("|x" + " 1" * 500 + "\n") * 8000), {"x": StreamDef("x", 500)})
    source = MinibatchSource(deserializer, max_sweeps=1, randomization_window_in_chunks=2)
    total = source.next_minibatch(50)[source.streams.x].asarray().sum()
    tracemalloc.start()
    while minibatch := source.next_minibatch(50):
        total += minibatch[source.streams.x].asarray().sum()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 4e6
    assert peak < 2e6


@pytest.mark.parametrize(
    ("stream", "words"),
    [(StreamDef(shape=2), "name of its field"), (StreamDef("x"), "needs a shape"), (StreamDef("x", 2, scp="a"), "scp")],
)
def test_a_bad_declaration_is_named(stream, words):
    with pytest.raises(C.ArgumentError, match=f"(?s){words}.*test_ctf.py"):
        CTFDeserializer("data.ctf", {"x": stream})


def test_writing_a_sequence():
    text = C.io.sequence_to_cntk_text_format(4, {"y": [{2: 1, 0: np.float32(0.1)}], "x": np.array([[1, 2], [3, 4]])})
    assert text == "4\t|x 1 2 |y 0:0.1 2:1\n4\t|x 3 4"
