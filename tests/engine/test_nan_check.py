import inspect

import numpy as np
import pytest

import plait as P
from plait._src.engine.runtime.watching import set_nan_check


@pytest.fixture(autouse=True)
def checking():
    set_nan_check(True)
    yield
    set_nan_check(False)


def this_line():
    return f"test_nan_check.py:{inspect.currentframe().f_back.f_lineno}"


def test_an_overflow_in_a_recurrence_is_traced_to_its_line_and_frame():
    x = P.sequence.input_variable(1)
    slot = P.placeholder(1, x.dynamic_axes)
    total = x + P.sequence.past_value(slot)
    grown, line = P.exp(total), this_line()
    result = grown.replace_placeholders({slot: grown}) * 0
    with pytest.raises(
        P.NumericError, match=rf"(?s)an infinity first appears in the value.*{line}.*exp.*frame 3 of sequence 1"
    ):
        result.eval({x: [np.ones((2, 1)), np.ones((6, 1))]})


def test_a_bad_gradient_is_traced_to_its_line_and_changes_no_parameter():
    x, w = P.input_variable(2), P.parameter(init=np.array([0, 4], np.float32))
    root, line = P.pow(w, 0.5), this_line()
    loss = P.reduce_sum(root * x)
    trainer = P.Trainer(None, (loss, None), [P.sgd([w], 0.1)])
    with pytest.raises(P.NumericError, match=rf"(?s)in the gradient.*{line}"):
        trainer.train_minibatch({x: np.ones((1, 2))})
    assert w.value.tolist() == [0, 4]


def test_bad_data_is_traced_to_its_input():
    x, line = P.input_variable(2), this_line()
    with pytest.raises(P.NumericError, match=rf"(?s)a NaN came in.*{line}.*sample 1"):
        (x + 1).eval({x: [[1, 2], [3, np.nan]]})


def test_an_infinity_that_reaches_no_result_is_left_alone():
    x = P.sequence.input_variable(())
    largest = P.reduce_max(P.sequence.unpack(x, -np.inf, no_mask_output=True))
    assert largest.eval({x: [[1, 5], [-2]]}).tolist() == [5, -2]
