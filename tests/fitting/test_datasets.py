import gzip
import struct

import numpy as np
import pytest

import plait as P
from plait.datasets import load_cifar, load_mnist, read_idx

PIXELS = bytes([0, 0, 8, 3]) + struct.pack(">3I", 2, 1, 2) + bytes([0, 51, 102, 255])
LABELS = bytes([0, 0, 8, 1, 0, 0, 0, 2, 7, 3])


def test_mnist_files_are_found_under_their_usual_names(tmp_path):
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(PIXELS))
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(PIXELS)
    (tmp_path / "t10k-labels.idx1-ubyte").write_bytes(LABELS)
    images, labels = load_mnist(tmp_path, "test")
    np.testing.assert_array_equal(images, np.float32([[[[0, 0.2]]], [[[0.4, 1]]]]), strict=True)
    assert labels.tolist() == [7, 3]
    with pytest.raises(FileNotFoundError, match="train-images"):
        load_mnist(tmp_path)


def test_idx_numbers_are_big_endian(tmp_path):
    (tmp_path / "a").write_bytes(bytes([0, 0, 0x0D, 1]) + struct.pack(">Iff", 2, 1.5, -2))
    assert read_idx(tmp_path / "a").tolist() == [1.5, -2]


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a", PIXELS[:-1], "needs 4 bytes, and holds only 3"),
        ("a", PIXELS + b"x", "holds more"),
        ("a", PIXELS[:6], "cut short"),
        ("a", gzip.compress(PIXELS), "must end in .gz"),
        ("a.gz", gzip.compress(PIXELS)[:-9], "cut short"),
        ("a", bytes([0, 0, 8, 2]) + b"\xff" * 8, "over the limit"),
    ],
    ids=range(6),
)
def test_a_bad_idx_file_is_named(tmp_path, name, content, complaint):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(P.DataError, match=f"(?s){name} .*{complaint}"):
        read_idx(tmp_path / name)


def test_both_cifar_layouts(tmp_path):
    green = bytes(1024) + b"\xff" * 1024 + bytes(1024)
    for number in (2, 1):
        (tmp_path / f"data_batch_{number}.bin").write_bytes(bytes([number]) + green)
    (tmp_path / "test.bin").write_bytes((bytes([4, 30]) + green) * 3)
    images, labels = load_cifar(tmp_path)
    assert (images.shape, images.mean((0, 2, 3)).tolist(), labels.tolist()) == ((2, 3, 32, 32), [0, 1, 0], [1, 2])
    assert [load_cifar(tmp_path, "test", coarse).labels.tolist() for coarse in (False, True)] == [[30] * 3, [4] * 3]
    (tmp_path / "data_batch_4.bin").write_bytes(green)
    with pytest.raises(FileNotFoundError, match=r"no data_batch_3\.bin"):
        load_cifar(tmp_path)
    (tmp_path / "data_batch_4.bin").rename(tmp_path / "data_batch_3.bin")
    with pytest.raises(P.DataError, match=r"data_batch_3\.bin has 3072 bytes"):
        load_cifar(tmp_path)
