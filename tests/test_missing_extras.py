import sys

import pytest

import plait as P
from plait._src.training.fitting.history import History
from support.processes import run_script


def test_plotting_without_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(P.UnsupportedError, match=r"plait\[plots\]"):
        History(P.tanh(P.input_variable(1)), loss=[1.0]).plot()


def test_importing_the_pytorch_module_without_pytorch_is_an_import_error_that_names_the_extra():
    script = """
    import sys, plait
    sys.modules["torch"] = None
    try:
        import plait.torch
    except ImportError as error:
        print(isinstance(error, plait.UnsupportedError), error.hint)
    """
    assert run_script(script).strip() == 'True Run: pip install "plait[torch]"'
