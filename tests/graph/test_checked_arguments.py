"""Arguments of layers, initializers and transformations either work or are refused by name."""

import numpy as np
import pytest

import plait as P
from plait.layers import BlockFunction, Convolution2D, Dense, MaxPooling, PastValueWindow


def bowl(x):
    return np.sum(x * x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Dense(3, input_rank=-1), "input_rank of Dense must be at least 0"),
        (lambda: Dense(3, input_rank=1.5), "input_rank of Dense must be a whole number"),
        (lambda: Dense(3, map_rank=-2), "map_rank of Dense must be at least -1"),
        (lambda: PastValueWindow(2.5, -2), "window_size of PastValueWindow must be a whole number"),
        (lambda: Convolution2D(3, 2, pad="same"), "write pad=True"),
        (lambda: MaxPooling((2, 2), pad="valid"), "pad cannot be the string 'valid'"),
        (lambda: P.he_normal(output_rank=1.5), "output_rank must be a whole number"),
        (lambda: P.he_normal(filter_rank=-1), "filter_rank must be at least 0"),
        (lambda: P.hmc(bowl, [1.0], 2.5), "samples must be a whole number"),
        (lambda: P.grad(bowl, 0.5), "argnums must be a whole number"),
        (lambda: P.parameters_to_vector(P.input_variable(2)), "a model or a list of parameters"),
        (lambda: P.logging.find_by_name(None, "hidden"), "a search starts from a function or a variable"),
        (lambda: P.Function(lambda x: x + 1, op_name="Increment"), "needs make_block=True"),
        (lambda: BlockFunction("Wrapped", "")(Dense(3)), "a block is made from a Python function"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(P.ArgumentError, match=message):
        call()


def test_whole_numbers_may_have_other_types():
    assert P.grad(lambda a, b: a * b, np.int64(1))(2.0, 3.0) == 2
    assert P.hmc(bowl, [1.0], 1e1, warmup=2.0, leapfrog_steps=3.0).x.shape == (10, 1)


def test_one_parameter_makes_a_vector():
    assert P.parameters_to_vector(P.Parameter((1, 2), 3)).tolist() == [3, 3]


def test_a_function_that_is_no_block_takes_its_name():
    increment = P.Function(lambda x: x + 1, name="increment")
    assert increment.name == increment(P.input_variable(1)).name == "increment"
