"""Streaming ONNX files in ONNX Runtime, against `Stream` call by call and against `eval` on whole sequences."""

import numpy as np
import pytest
from export.live import assert_same_calls, exported

import plait as P
from plait import layers as L
from plait import sequence as S
from support.streamed_models import MODELS


@pytest.fixture(autouse=True)
def _without_compiling(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")


def chunkings(rng, frames):
    for cuts in ([], range(len(frames)), np.sort(rng.integers(0, len(frames) + 1, 4))):
        yield np.split(frames, cuts)


@pytest.mark.parametrize("name", MODELS)
def test_each_call_gives_what_a_stream_does(name, tmp_path):
    rng, model = np.random.default_rng(0), MODELS[name](S.input_variable(3))
    live = exported(model, tmp_path)
    assert {each.dtype.name for each in live.state.values()} <= {"float32", "int64"}
    for length in (0, 1, 4, 23):
        for chunks in chunkings(rng, rng.normal(size=(length, 3)).astype("f")):
            assert_same_calls(model, live, chunks)
