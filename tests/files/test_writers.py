"""Each writer of models, weights and results is all or nothing, and can write to a pipe."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import plait as P
from plait._src.cli import main
from plait._src.formats.dictionary import read_dictionary, write_dictionary
from support.failures import check_all_or_nothing

ROWS = np.ones((1, 3), np.float32)


def network(number):
    return P.layers.Dense(2, init=number, init_bias=number)(P.input_variable(3))


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    np.save(folder / "x.npy", ROWS)
    for number in 1, 2:
        network(number).save(folder / str(number))
    return folder


def run(*words):
    main.main(list(map(str, words)), standalone_mode=False)


def output_of(path):
    format = P.ModelFormat.ONNX if path.endswith(".onnx") else P.ModelFormat.CNTKv2
    return P.load_model(path, format=format)(ROWS).flat[0]


def output_with_weights(path):
    P.load_weights(model := network(0), path)
    return model(ROWS).flat[0]


def first_in_archive(path):
    with np.load(path) as archive:
        return archive["output"].flat[0]


WRITERS = {
    "saved.model": (lambda n, path, _: network(n).save(path), output_of),
    "legacy.model": (lambda n, path, _: P.debugging.save_as_legacy_model(network(n), path), output_of),
    "saved.onnx": (lambda n, path, _: network(n).save(path, P.ModelFormat.ONNX), output_of),
    "weights": (lambda n, path, _: P.save_weights(network(n), path), output_with_weights),
    "dictionary": (lambda n, path, _: write_dictionary({"y": 4 * n}, path), lambda path: read_dictionary(path)["y"]),
    "converted.model": (lambda n, path, inputs: run("convert", inputs / str(n), path), output_of),
    "converted.cmf": (lambda n, path, inputs: run("convert", inputs / str(n), path, "--legacy"), output_of),
    "converted.onnx": (lambda n, path, inputs: run("convert", inputs / str(n), path), output_of),
    "results.npy": (
        lambda n, path, inputs: run("eval", inputs / str(n), inputs / "x.npy", "-o", path),
        lambda path: np.load(path).flat[0],
    ),
    "results.npz": (
        lambda n, path, inputs: run("eval", inputs / str(n), inputs / "x.npy", "-o", path),
        first_in_archive,
    ),
}


@pytest.fixture(params=WRITERS)
def name(request):
    if request.param.endswith(".onnx"):
        pytest.importorskip("onnx")
    return request.param


def test_the_old_or_the_new_file_is_left(name, inputs, tmp_path):
    write, read = WRITERS[name]
    check_all_or_nothing(tmp_path, lambda version: write(version, name, inputs), lambda: read(name))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pipes among its files")
def test_a_pipe_gets_the_whole_file(name, inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write, read = WRITERS[name]
    os.mkfifo(name)
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path(name).read_bytes)
        write(2, name, inputs)
    assert Path(name).is_fifo()
    Path(f"from_{name}").write_bytes(received.result())
    assert read(f"from_{name}") == 8
