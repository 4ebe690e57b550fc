from fractions import Fraction

import numpy as np
import pytest

from plait import ArgumentError
from plait._src.base.arguments import whole_number
from plait._src.base.messages import excerpt, similar_names


@pytest.mark.parametrize("value", [3, 3.0, np.int8(3), np.float32(3), np.array(3), Fraction(6, 2)], ids=repr)
def test_every_spelling_of_a_whole_number_gives_an_int(value):
    assert repr(whole_number(value, "size", least=3)) == "3"


@pytest.mark.parametrize("value", [2.5, np.nan, np.inf, np.float64("inf"), "3", None, np.array([3]), -1], ids=repr)
def test_other_values_are_refused_by_name(value):
    with pytest.raises(ArgumentError, match="size must be"):
        whole_number(value, "size", least=0)


def test_long_text_is_cut():
    assert excerpt("x" * 61) == excerpt(b"x" * 10**6) == repr("x" * 60 + "...")
    assert excerpt("x" * 60) == repr("x" * 60)


def test_suggestions_are_whole_names():
    assert similar_names("outptu", ["input", "output"]) == ["output"]
    assert similar_names("a" * 10**6, ["b", "a" * 500]) == ["a" * 500]
