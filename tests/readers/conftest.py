import pytest

from plait._src.data import ctf as _ctf
from plait._src.data import reader as _reader


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes a file of a few lines behave like a large one."""
    for module in (_ctf, _reader):
        monkeypatch.setattr(module, "CHUNK_BYTES", 64)
    monkeypatch.setattr(_ctf, "_FIRST_LOOK", 8)
