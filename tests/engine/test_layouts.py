import numpy as np
import pytest

from plait._src.base.errors import DataError
from plait._src.engine.ir.axis_rules import Measured, Repeated, Sliced
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.primitives.rows import DefineAxis
from plait._src.engine.ir.tables import Frame, Inverse, Origin, Padded, Shifted
from plait._src.engine.ir.types import BATCH, Space
from support.programs import TIME, compute, over_time

LENGTHS = [2, 0, 3, 2]


def test_frames_are_packed_step_by_step_with_the_longest_first():
    layout = Layout.of(LENGTHS)
    assert layout.starts.tolist() == [0, 3, 6, 7]
    assert layout.owner.tolist() == [2, 0, 3, 2, 0, 3, 2]
    assert layout.time.tolist() == [0, 0, 0, 1, 1, 1, 2]
    assert layout.end_to_end(np.arange(7)).tolist() == [1, 4, 0, 3, 6, 2, 5]


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (Shifted(TIME, 1), [-1, -1, -1, 0, 1, 2, 3]),
        (Shifted(TIME, -2), [6, -1, -1, -1, -1, -1, -1]),
        (Frame(TIME, -1), [4, -1, 6, 5]),
        (Padded(TIME), [1, 4, -1, -1, -1, -1, 0, 3, 6, 2, 5, -1]),
        (Inverse(Frame(TIME, 0)), [2, 0, 3, -1, -1, -1, -1]),
        (Origin(Space("tail", parent=TIME, rule=Sliced(1, None))), [3, 4, 5, 6]),
    ],
    ids=str,
)
def test_row_tables(table, expected):
    assert over_time(LENGTHS).table(table).tolist() == expected


def test_an_axis_can_depend_on_computed_data_twice_over(backend):
    first = Space("first", parent=TIME, rule=Repeated())
    second = Space("second", parent=first, rule=Repeated())

    def keep_then_repeat(x):
        doubled = x + x
        doubled.map("greater", 2).apply(DefineAxis(first))
        kept = doubled.gather_rows(Origin(first))
        (kept / 4).apply(DefineAxis(second))
        return kept.gather_rows(Origin(second))

    result = compute(
        keep_then_repeat, np.array([1.0, 4, 0, 2]), spaces=[TIME], backend=backend, geometry=over_time([4])
    )
    assert result.tolist() == [8, 8, 4]


def test_a_length_beyond_the_data_is_refused(backend):
    axis = Space("measured", rule=Measured(3))
    with pytest.raises(DataError, match="length of 4 is outside 0 to 3"):
        compute(lambda n: n.apply(DefineAxis(axis)).operands[0], np.array([1.0, 4]), spaces=[BATCH], backend=backend)
