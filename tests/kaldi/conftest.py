import shutil
import warnings
from pathlib import Path

import pytest
from click.testing import CliRunner

from plait._src.cli.commands import main


@pytest.fixture
def recording():
    """The name of a folder, which a module may override."""
    return "recorded"


@pytest.fixture
def recorded(recording, tmp_path, monkeypatch):
    """The working folder is a copy of what was recorded from Kaldi."""
    folder = shutil.copytree(Path(__file__).parent / recording, tmp_path / "recorded")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def run(recorded, monkeypatch):
    """Runs a `plait` command among the recorded files, and returns what it printed."""
    monkeypatch.setenv("PLAIT_BACKEND", "reference")

    def invoke(*arguments, status=0, given=None):
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            result = CliRunner().invoke(main, list(arguments), input=given, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return invoke
