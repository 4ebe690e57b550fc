import io
import os
import struct
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from plait import PlaitError
from plait._src.kaldi import tokens
from plait._src.kaldi.files.examples import read_example
from plait._src.kaldi.files.table_writing import for_writing
from plait._src.kaldi.files.tables import by_key, in_order
from plait._src.kaldi.tokens import Reader, Writer
from support.failures import check_all_or_nothing

needs_pipes = pytest.mark.skipif(sys.platform == "win32", reason="uses cat and FIFOs")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(table, contents=Reader.matrix):
    with in_order(table, contents) as entries:
        return {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in entries}


def write(table, entries, contents=Writer.matrix):
    with for_writing(table, contents) as put:
        for key, value in entries.items():
            put(key, np.array(value, "f"))


def look_up(table, keys):
    with by_key(table, Reader.last_word) as lookup:
        return [lookup.get(key) for key in keys]


def give(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


@pytest.mark.parametrize("form", ["b", "t"])
@pytest.mark.parametrize("kind", ["FloatMatrix", "DoubleMatrix", "FloatVector", "DoubleVector"])
def test_tables_pass_to_and_from_another_library(kind, form):
    library = pytest.importorskip("kaldi_native_io")
    rng, name = np.random.default_rng(0), kind[-6:].lower()
    shapes = [(3, 2), (0, 0), (1, 1), (200, 100)] if name == "matrix" else [3, 0, 20_000]
    dtype = "f" if kind.startswith("Float") else "d"
    entries = {f"clé{n}": (rng.integers(-999, 999, shape) / 8).astype(dtype) for n, shape in enumerate(shapes)}
    with getattr(library, f"{kind}Writer")(f"ark,scp,{form}:theirs,theirs.scp") as writer:
        for key, value in entries.items():
            writer.write(key, value)
    expected = {key: value.tolist() for key, value in entries.items()}
    assert read("ark:theirs", getattr(Reader, name)) == read("scp:theirs.scp", getattr(Reader, name)) == expected
    write(f"ark,scp,{form}:ours,ours.scp", entries, getattr(Writer, name))
    for table in ("ark:ours", "scp:ours.scp"):
        assert {key: x.tolist() for key, x in getattr(library, f"Sequential{kind}Reader")(table)} == expected


@pytest.mark.parametrize("method", ["kSpeechFeature", "kTwoByteAuto", "kOneByteAuto"])
def test_compressed_matrices_are_those_of_another_library(method):
    library = pytest.importorskip("kaldi_native_io")
    with library.CompressedMatrixWriter("ark:small") as writer:
        values = np.random.default_rng(0).normal(size=(500, 7)).astype("f")
        writer.write("a", values, getattr(library.CompressionMethod, method))
    (expected,) = (value.copy() for _, value in library.SequentialFloatMatrixReader("ark:small"))
    np.testing.assert_allclose(read("ark:small")["a"], expected, rtol=0, atol=2e-6)


def binary_example():
    def rows(name):
        return b"<NnetIo> %s <I1V> \4\1\0\0\0\0" % name

    dense = rows(b"input") + b"FM " + struct.pack("<bibif", 4, 1, 4, 1, 1.5) + b"</NnetIo> "
    sparse = rows(b"output") + b"SM \4\1\0\0\0SV " + struct.pack("<bibibibf", 4, 3, 4, 1, 4, 2, 4, 1) + b"</NnetIo> "
    return b"\0B<Nnet3Eg> <NumIo> \4\2\0\0\0" + dense + sparse + b"</Nnet3Eg> "


OBJECTS = {
    "floats": (Reader.matrix, b"\0BFM " + struct.pack("<bibi2f", 4, 1, 4, 2, 1, 2)),
    "doubles": (Reader.vector, b"\0BDV " + struct.pack("<bi2d", 4, 2, 1, 2)),
    "compressed": (Reader.matrix, b"\0BCM " + struct.pack("<ffii4H2B", 0, 9, 2, 1, 0, 9, 99, 999, 7, 200)),
    "text": (Reader.matrix, b" [\n  1.25 2 \n  3 -4e1 ]"),
    "text vector": (Reader.vector, b" [ 1.25 2 ]"),
    "word": (Reader.last_word, b"speaker10\n"),
    "example": (read_example, binary_example()),
    "text example": (read_example, b"<Nnet3Eg> <NumIo> 1 <NnetIo> x <I1V> 1 <I1> 0 0 0 [ 1 ] </NnetIo> </Nnet3Eg>"),
}


@pytest.mark.parametrize("source", ["file", "-"])
@pytest.mark.parametrize("kind", OBJECTS)
def test_an_archive_that_is_cut_anywhere_but_between_entries_is_refused(monkeypatch, kind, source):
    contents, data = OBJECTS[kind]
    first = b"first " + data + b"\n" * ("text" in kind)
    whole = first + b"second " + data
    boundaries = {0: 0, len(b"first " + data): 1, len(first): 1, len(whole): 2}
    monkeypatch.setattr(tokens, "_CHUNK", 5)
    for size in range(len(whole) + 1):
        for tail in (b"", bytes(200)):
            if source == "-":
                give(monkeypatch, whole[:size] + tail)
            else:
                Path(source).unlink(missing_ok=True)  # Overwriting is much slower.
                Path(source).write_bytes(whole[:size] + tail)
            if size in boundaries and not tail:
                assert len(read(f"ark:{source}", contents)) == boundaries[size]
            else:
                with pytest.raises(PlaitError, match=rf"cannot read '{source}' at (byte|line) \d"):
                    read(f"ark:{source}", contents)


def test_a_list_that_is_cut_within_a_line_is_refused():
    Path("x").write_text("a [ 1 ]\n" + " " * 10 + "b [ 2\n 3 ]\n")
    for whole in ("a x:2\nb x:20\n", "a x:2[0:0]\nb x:20[1:1]\n"):
        for size in range(len(whole)):
            Path("list").write_text(whole[:size])
            if size == 0 or "\n" in whole[size - 1 : size + 1]:
                assert len(read("scp:list")) == whole[: size + 1].count("\n")
            elif whole[:size] != "a x:2":  # That is a whole list too, as an editor may save it.
                with pytest.raises(PlaitError, match=r"^list:[12]: "):
                    read("scp:list")


@pytest.mark.parametrize("source", ["file", "-"])
def test_a_claimed_size_takes_no_memory(monkeypatch, source):
    Path("file").write_bytes(data := b"a \0BFM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 2**31 - 1) + bytes(99))
    give(monkeypatch, data)
    with pytest.raises(PlaitError, match="at byte 17, in the entry 'a': the file ends too early"):
        read(f"ark:{source}")


def test_a_matrix_from_a_pipe_gets_room_as_it_arrives(monkeypatch):
    monkeypatch.setattr(tokens, "_FIRST_ROOM", tokens._CHUNK)
    entries = {"a": np.arange(90_000).reshape(3, -1).tolist(), "b": [[1]]}
    write("ark:x", entries)
    give(monkeypatch, Path("x").read_bytes())
    assert read("ark:-") == entries


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a [ 1 ]\nb [ 2 ]\na [ 3 ]\n", "line 3, in the entry 'a': this key is given twice"),
        ("a [\n1 2\n3\n4 5 ]\n", "line 3, in the entry 'a': row 2 of the matrix has 1 numbers"),
        ("a [\n1 2\n3 4,5\n6 7 ]\n", "line 3, in the entry 'a': expected a number, found '4,5'"),
        ("a [ 1\nb [ 2 ]\n", "line 2, in the entry 'a': expected a number, found 'b'"),
        ("a [ 1 ]\n\0\0", "line 2, after the entry 'a': expected a key"),
    ],
)
def test_a_mistake_in_an_archive_is_placed(text, message):
    Path("x").write_text(text)
    with pytest.raises(PlaitError, match=f"'x' at {message}"):
        read("ark:x")


def test_text_may_be_saved_by_any_editor_and_joined():
    Path("x").write_bytes("\ufeff\r\na\t[\r\n+1.\t.5E1\r\n\r\n3 4]\r\n\ufeffb  [1;2]".encode())
    assert read("ark:x") == {"a": [[1, 5], [3, 4]], "b": [[1], [2]]}
    Path("a file").write_bytes("\ufeff[ 7 ]".encode())
    Path("list").write_bytes("\ufeffa\ta file \r\n\r\n\ufeffb  a file\rc a file".encode())
    assert read("scp:list") == {key: [[7]] for key in "abc"}
    Path("x").write_bytes("\ufeffa\tanna \r\n\r\nb bob\r\n".encode())
    assert look_up("ark,s,cs:x", "ab") == ["anna", "bob"]


def test_ranges_choose_rows_and_columns():
    write("ark:x", {"a": np.arange(12).reshape(4, 3)})
    Path("list").write_text("rows x:2[1:2]\nboth x:2[0:0,1:2]\ncolumns x:2[:,2:2]\nover x:2[3:6]\n")
    assert read("scp:list") == {
        "rows": [[3, 4, 5], [6, 7, 8]],
        "both": [[1, 2]],
        "columns": [[2], [5], [8], [11]],
        "over": [[9, 10, 11]],
    }


@pytest.mark.parametrize(
    "place", ["x:2[3:7]", "x:2[4:4]", "x:2[2:1]", "x:2[:,0:3]", "x:2[1]", "x:3", "x:999", "absent"]
)
def test_an_unreadable_line_is_left_out_only_on_request(place):
    write("ark:x", {"a": np.ones((4, 3))})
    Path("list").write_text(f"a x:2\nb {place}\nc x:2\n")
    with pytest.raises(PlaitError, match=r"^list:2: "):
        read("scp:list")
    with pytest.warns(UserWarning, match="^list:2: "):
        assert list(read("scp,p:list")) == ["a", "c"]


@pytest.mark.parametrize(
    ("options", "keys"),
    [("ark", "daxbda"), ("ark,s", "bcadb"), ("ark,s,cs", "bbcd"), ("ark,o", "dab"), ("ark,cs", "da")],
)
def test_lookups(options, keys):
    Path("x").write_text("a A\nb B\nd D\n")
    assert look_up(f"{options},p:x", keys) == [key.upper() if key in "abd" else None for key in keys]


@pytest.mark.parametrize(
    ("table", "text", "keys", "message"),
    [
        ("ark,s:x", "b B\na A\n", "a", "'x' at line 2, in the entry 'a': the option s says"),
        ("ark,s,p:x", "b B\na A\n", "a", "the option s says"),
        ("ark,s:x", "a A\na B\n", "a", "line 2, in the entry 'a': this key is given twice"),
        ("ark:x", "a A\nb B\na C\n", "a", "line 3, in the entry 'a': this key is given twice"),
        ("scp:x", "a A\na B\n", "", "x:2: the key 'a' is given twice"),
        ("ark,s,cs:x", "a A\nb B\n", "ba", "the option cs says .* but 'a' follows 'b'"),
        ("ark,o:x", "a A\nb B\n", "aba", "the option o says .* but 'a' is needed again"),
        ("ark:x", "a\nb B\n", "a", "line 1, in the entry 'a': expected one word"),
    ],
)
def test_false_claims_and_repeated_keys_are_refused(table, text, keys, message):
    Path("x").write_text(text)
    with pytest.raises(PlaitError, match=message):
        look_up(table, keys)


@pytest.mark.parametrize(("options", "step"), [("s,cs", 40), ("o", 1)])
def test_lookups_keep_only_what_may_be_asked_for(options, step):
    write("ark:x", {f"{n:03}": np.ones(25_000) for n in range(100)}, Writer.vector)
    tracemalloc.start()
    try:
        with by_key(f"ark,{options}:x", Reader.vector) as lookup:
            assert all(lookup.get(f"{n:03}").sum() == 25_000 for n in range(0, 100, step))
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("target", "source"), [("ark:x", "ark:x"), ("ark,scp:x,list", "scp:list")])
def test_a_table_is_written_all_or_nothing(tmp_path, target, source):
    def save(version):
        write(target, {"a": np.full((version, 2), version), "b": [[version]]})

    check_all_or_nothing(tmp_path, save, lambda: read(source))


def test_listed_files_are_written_all_or_nothing(tmp_path):
    def save(version):
        write(f"scp:{tmp_path / 'list'}", {"a": [[version]], "b": [[version]]})

    def found():
        return {Path(name).read_bytes() if Path(name).exists() else None for name in ("first", "second")}

    Path("list").write_text("a first\nb second\n")
    check_all_or_nothing(tmp_path, save, found, lambda left, old, new: left - {None} in (old, new))


def test_a_list_to_write_to_must_name_a_whole_file_for_each_key():
    Path("list").write_text("a first\n")
    with pytest.raises(PlaitError, match="'list' names no file for 'b'"):
        write("scp:list", {"a": [[1]], "b": [[2]]})
    assert not Path("first").exists()
    write("scp,p:list", {"a": [[1]], "b": [[2]]})
    assert read("scp:list") == {"a": [[1]]}
    Path("list").write_text("a first:2\n")
    with pytest.raises(PlaitError, match="list:1: only a whole file"):
        write("scp:list", {"a": [[1]]})


@needs_pipes
def test_a_list_in_a_pipe_comes_when_its_archive_is_in_place():
    write("ark:x", {"a": [[1]]})
    write("ark,scp:x,| read line; cp x seen; echo $line > list", {"a": [[2]]})
    assert read("ark:seen") == read("scp:list") == {"a": [[2]]}


@needs_pipes
def test_a_command_that_stops_reading_is_a_failure():
    with pytest.raises(PlaitError, match="'true' ended before it had read all"):
        write("ark:| true", {"a": np.ones((1000, 1000))})


@needs_pipes
@pytest.mark.parametrize("form", ["b", "t"])
def test_an_entry_passes_through_a_pipe_before_the_next_is_written(form):
    os.mkfifo("pipe")
    arrived, waits = threading.Semaphore(0), []

    def produce():
        with for_writing(f"ark,{form}:pipe", Writer.matrix) as put:
            for key in "ab":
                put(key, np.ones((1, 1)))
                waits.append(arrived.acquire(timeout=30))

    producer = threading.Thread(target=produce)
    producer.start()
    with in_order("ark:pipe", Reader.matrix) as entries:
        for _ in entries:
            arrived.release()
    producer.join()
    assert waits == [True, True] and Path("pipe").is_fifo()
