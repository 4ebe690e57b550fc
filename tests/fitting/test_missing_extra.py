import sys

import pytest

import plait as P
from plait.fitting.history import History


def test_plotting_without_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(P.UnsupportedError, match=r"plait\[plots\]"):
        History(P.tanh(P.input_variable(1)), loss=[1.0]).plot()
