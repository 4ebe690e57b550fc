"""How defaults print, in `help` and in the reference."""

import inspect

import numpy as np
import pytest

import plait as P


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
