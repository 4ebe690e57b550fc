"""The container of models and checkpoints."""

import os
import struct

import numpy as np
import pytest

import plait as P
from plait._src.base.outputs import replacing
from plait._src.formats import dictionary as D

SAMPLE = {
    "none": None,
    "flags": [True, False],
    "numbers": [0, 2**64 - 1, -5, D.Int32(7), 0.1, D.Float32(0.5)],
    "text": "naïve \N{SNOWMAN}",
    "shapes": [D.Shape(), D.Shape((2, -1, -3))],
    "axes": [P.Axis(0), P.Axis(-2), P.Axis("source"), P.Axis.default_batch_axis(), P.Axis.all_axes()],
    "empty": [[], {}, ""],
}
ARRAYS = [np.float32(3).reshape(()), np.arange(6.0).reshape(2, 3).T, np.zeros((0, 4), np.float32)]


@pytest.fixture(params=["plain", "framed"])
def layout(request, monkeypatch):
    if request.param == "framed":
        monkeypatch.setattr(D, "LARGEST_MESSAGE", 0)
    return request.param


def encoded(items):
    return b"".join(D.encode(items))


def test_values_come_back_with_their_types(layout, tmp_path):
    D.write_dictionary(SAMPLE | {"arrays": [np.asarray(x) for x in ARRAYS]}, tmp_path / "new" / "file")
    assert (tmp_path / "new" / "file").read_bytes().startswith(b"ktnc") == (layout == "framed")
    found = D.read_dictionary(tmp_path / "new" / "file")
    for got, want in zip(found.pop("arrays"), ARRAYS, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    assert found == SAMPLE
    assert [type(x) for x in found["numbers"]] == [int, int, D.Int32, D.Int32, float, D.Float32]


def test_any_damaged_byte_and_any_truncation_is_noticed(layout):
    original = {"weights": np.arange(3.0), "step": 4}
    data = encoded(original)
    for at in range(len(data)):
        for mask in (1, 0x10, 0x80, 0xFF):
            with pytest.raises(P.DataError):
                D.read_dictionary(data[:at] + bytes([data[at] ^ mask]) + data[at + 1 :])
        with pytest.raises(P.DataError):
            D.read_dictionary(data[:at])


def test_a_later_format_version_is_refused():
    data = encoded({D.VERSION_KEY: 3})
    with pytest.raises(P.UnsupportedError, match="format version 3"):
        D.read_dictionary(data)


@pytest.mark.parametrize("sizes", [(25000, 20000), (2**62 + 1, 4), (-1, -4), (0, 2**62, 2**62), (1,) * 99])
@pytest.mark.parametrize("framed", [False, True])
def test_an_array_that_lies_about_its_shape_is_refused(sizes, framed):
    message = D.dictionary_message()()
    value = message.entries.add(key="w").value
    value.type, value.array.element_type, value.array.floats.data = 11, 1, bytes(16)
    value.array.shape.sizes.extend(sizes)
    body = message.SerializeToString()
    with pytest.raises(P.DataError, match="an array"):
        D.read_dictionary(struct.pack("<4sI", b"ktnc", len(body)) + body + bytes(16) if framed else body)


def test_whatever_depth_can_be_written_can_be_read():
    nested = {"w": np.zeros(1)}
    for _ in range(D.MOST_NESTING - 1):
        nested = {"k": nested}
    assert D.read_dictionary(encoded(nested)) == nested
    with pytest.raises(P.ArgumentError, match="nested more than 30"):
        encoded({"k": nested})


@pytest.mark.parametrize(
    ("items", "complaint"),
    [({1: 2}, "must be strings"), ({"x": object()}, "type object"), ({"x": -(2**40)}, "too large")],
)
def test_what_cannot_be_stored_leaves_the_old_file(items, complaint, tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(P.ArgumentError, match=complaint):
        D.write_dictionary(items, tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == b"old"


def test_a_write_that_fails_halfway_leaves_only_the_old_file(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(OSError, match="full"), replacing(tmp_path / "file") as file:
        file.write(b"half")
        raise OSError("full")
    assert [(x.name, x.read_bytes()) for x in tmp_path.iterdir()] == [("file", b"old")]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX links and modes")
def test_saving_keeps_a_link_and_the_permissions(tmp_path):
    (target := tmp_path / "target").write_bytes(b"old")
    target.chmod(0o600)
    (tmp_path / "link").symlink_to(target)
    D.write_dictionary({"step": 1}, tmp_path / "link")
    assert D.read_dictionary(target) == {"step": 1}
    assert target.stat().st_mode & 0o777 == 0o600
