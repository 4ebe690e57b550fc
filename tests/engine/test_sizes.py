from hypothesis import given, settings
from hypothesis import strategies as st

from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.sizes import Symbol, exact_quotient, round_up

A, B = Symbol("a"), Symbol("b")


def combine(pair_and_operator):
    (left, left_value), (right, right_value), operator = pair_and_operator
    if operator == "//":
        return left // 3, left_value // 3
    apply = {"+": lambda x, y: x + y, "-": lambda x, y: x - y, "*": lambda x, y: x * y}[operator]
    return apply(left, right), apply(left_value, right_value)


LEAVES = st.sampled_from([(A.size, 7), (B.size, 11), (0, 0), (1, 1), (6, 6)])
EXTENTS = st.recursive(
    LEAVES, lambda x: st.tuples(x, x, st.sampled_from(["+", "-", "*", "//"])).map(combine), max_leaves=6
)
GEOMETRY = Geometry({A: 7, B: 11})


@settings(derandomize=True, deadline=None)
@given(EXTENTS)
def test_an_extent_evaluates_as_integer_arithmetic_does(pair):
    extent, value = pair
    assert GEOMETRY.size(extent) == value
    assert GEOMETRY.size(round_up(extent, 4)) == -(-value // 4) * 4


@settings(derandomize=True, deadline=None)
@given(EXTENTS, EXTENTS)
def test_a_product_divides_exactly(first, second):
    if second[0] != 0:
        assert exact_quotient(first[0] * second[0], second[0]) == first[0]


def test_equal_polynomials_are_equal_and_constants_are_ints():
    a, b = A.size, B.size
    assert (a + 1) * (b + 2) == 2 + b + a * 2 + b * a
    assert type((a + 3) - a) is int
    assert exact_quotient(a + 1, 2) is None
    assert str((a - 1) * (b + 2)) == "a*b+2*a-1*b-2"
