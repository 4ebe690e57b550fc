"""The parsers that are fuzzed. Seeds and runs may write in the working folder, which is a scratch folder."""

import importlib
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

TESTS = Path(__file__).resolve().parents[2] / "tests"
sys.path.append(str(TESTS))

NAMES = {
    "model": "models.MODEL",
    "legacy": "models.LEGACY",
    "onnx": "models.ONNX",
    "ctf": "data.CTF",
    "cbf": "data.CBF",
    "data": "data.OTHERS",
    "config": "brainscript.CONFIG",
    "brainscript": "brainscript.LANGUAGE",
    "sgd-checkpoint": "resuming.CHECKPOINT",
    "kaldi-config": "kaldi.CONFIG",
    "kaldi-file": "kaldi.FILE",
    "kaldi-chain": "kaldi.CHAIN",
}


class Target(NamedTuple):
    seeds: Callable[[], list[bytes]]
    run: Callable[[bytes], object]
    mutate: Callable[..., bytes]
    modules: tuple[str, ...]
    """The beginnings of the names of the modules whose coverage guides the search."""
    backend: str = "reference"
    more_seeds: Callable[[], list[bytes]] = list
    """Those that take too long to make for every run, and so only join a new corpus."""
    lowered_limits: tuple[tuple[str, str, int], ...] = ()
    """Each is a module, a constant and its value while fuzzing. Reaching the real one rightly takes seconds."""


def load(name):
    module, attribute = NAMES[name].split(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), attribute)


def samples(*patterns):
    return [file.read_bytes() for pattern in patterns for file in sorted(TESTS.glob(pattern))]


def saved(name, data):
    # Overwriting makes some file systems wait for the disk. Windows cannot delete what a reader still has open.
    with suppress(FileNotFoundError, PermissionError):
        Path(name).unlink()
    Path(name).write_bytes(data)
    return name
