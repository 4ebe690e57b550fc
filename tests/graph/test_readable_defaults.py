"""How defaults and objects print, in `help` and in the reference."""

import inspect
import io
import pydoc
import re

import numpy as np
import pytest

import plait as P
from support.doctests import check_examples

LAYERS = [name for name in P.layers.__all__ if name[0].isupper() and inspect.isfunction(getattr(P.layers, name))]


def defaults_of(function):
    return {name: repr(x.default) for name, x in inspect.signature(function).parameters.items()}


def test_a_default_that_options_may_change_prints_as_its_value():
    shown = defaults_of(P.layers.Dense)
    assert [shown[x] for x in ("activation", "init", "bias", "init_bias")] == [
        "identity",
        "glorot_uniform()",
        "True",
        "0",
    ]
    assert defaults_of(P.layers.LSTM)["activation"] == "tanh"
    assert defaults_of(P.Parameter)["dtype"] == "float32"


@pytest.mark.parametrize(
    "call",
    [
        "uniform(1)",
        "normal(0.5, seed=3)",
        "truncated_normal(0.1)",
        "xavier()",
        "glorot_uniform(2)",
        "glorot_normal(output_rank=2)",
        "he_uniform(0.5, output_rank=-1, filter_rank=2, seed=0)",
        "he_normal()",
        "bilinear(4, 3)",
    ],
)
def test_an_initializer_prints_as_the_call_that_made_it(call):
    assert repr(eval(call, vars(P.initializer))) == call


def test_the_sentinels_of_cntk_mean_what_none_does():
    rank, seed = P.initializer.SentinelValueForInferParamInitRank, P.initializer.SentinelValueForAutoSelectRandomSeed
    assert repr(P.he_normal(1, rank, rank, seed)) == "he_normal()"
    inits = P.he_normal(1, rank, rank, 5), P.he_normal(seed=5)
    np.testing.assert_array_equal(*(P.layers.Convolution2D(3, 4, init=x, reduction_rank=0).W.value for x in inits))


@pytest.mark.parametrize(
    "name", ["identity", "Tensor", "SparseTensor", "ParameterTensor", "tensor", "Sequence", "SequenceOver"]
)
def test_help_on_an_object_shows_its_own_example_which_runs(name):
    text = pydoc.plain(pydoc.render_doc(getattr(P.layers, name)))
    sources = check_examples(text, {"np": np, "P": P}, name)
    assert any(name in source for source in sources)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_lists_the_arguments_that_options_can_set(name):
    layer = getattr(P.layers, name)
    listed = re.search(r"`default_options` can set ([^.]*)", inspect.getdoc(layer))
    settable = [key for key, x in inspect.signature(layer).parameters.items() if P.is_default_override(x.default)]
    assert re.findall(r"`(\w+)`", listed[1] if listed else "") == settable


def test_the_debugger_takes_the_standard_streams_as_they_are_at_the_call(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("p\nc\n"))
    P.debugging.debug_model(P.square(P.input_variable(1))).eval([[3]])
    assert "[[3.]]" in capsys.readouterr().out
