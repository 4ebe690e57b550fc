"""What `help` shows of the functions that `cntk` makes from Plait's."""

import inspect
import re

import numpy as np
import pytest

import cntk
import plait as P
from plait._src.cntk.dialect import draws, losses, operations, sequences
from support.doctests import check_examples

WRAPPED = {
    f"{module.__name__.rpartition('.')[2]}.{name}": function
    for module in (draws, losses, operations, sequences)
    for name, function in vars(module).items()
    if getattr(function, "__module__", None) == module.__name__
}


@pytest.mark.parametrize("name", WRAPPED)
def test_the_arguments_are_explained_and_the_example_holds_for_cntk(name):
    function = WRAPPED[name]
    text = inspect.getdoc(function)
    words = set(re.findall(r"\w+", text.partition(">>>")[0]))
    assert set(inspect.signature(function).parameters) - {"name"} <= words
    check_examples(text, {"np": np, "cntk": cntk}, name)


def test_a_description_replaces_only_the_text_above_the_sections():
    ours, theirs = (inspect.getdoc(module.reduce_max) for module in (P, cntk))
    assert "share the derivative" in ours and "share the derivative" not in theirs
    assert "keepdims: " in theirs and ">>> cntk.reduce_max(" in theirs


@pytest.mark.parametrize("function", [P.plus, P.element_times, P.element_max, cntk.element_min, cntk.log_add_exp])
def test_an_associative_operation_shows_that_it_takes_more_operands(function):
    assert inspect.signature(function).bind(1, 2, 3, 4, name="all").arguments["others"] == (3, 4)
    assert P.Function(function)(P.constant(2), P.constant(2)).eval() == function(2, 2).eval()
