"""Drawings, traces and profiles replace their files as models do."""

import json
from datetime import datetime
from pathlib import Path
from unittest import mock

import plait as P
from support.failures import check_all_or_nothing


def test_a_drawing(tmp_path):
    def save(size):
        P.logging.plot(P.tanh(P.input_variable(size)), "model.dot")

    check_all_or_nothing(tmp_path, save, Path("model.dot").read_text)


def test_a_trace(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    model, profiles = P.tanh(P.input_variable(2)), {}
    for calls in 1, 2:
        with P.debugging.Profile() as profiles[calls]:
            for _ in range(calls):
                model.eval([[1, 2]])

    check_all_or_nothing(
        tmp_path, lambda calls: profiles[calls].save_trace("trace"), lambda: json.loads(Path("trace").read_text())
    )


def test_a_profile_of_python_calls(tmp_path):
    def save(year):
        P.debugging.start_profiler(".")
        P.debugging.enable_profiler()
        with mock.patch("plait._src.model.debugging.profiler.datetime") as clock:
            clock.now.return_value = datetime(2000 + year, 1, 1)
            P.debugging.stop_profiler()

    def read():
        return {path.name for path in Path().glob("2*") if path.stat().st_size}

    check_all_or_nothing(tmp_path, save, read, lambda found, old, new: old <= found <= new)
