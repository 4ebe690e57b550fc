"""Loops that end when their sequences have, on a GPU."""

import numpy as np
import pytest
from engine.test_stopping import (  # noqa: F401
    test_a_bad_index_before_the_end_is_still_reported,
    test_what_happens_after_the_end_does_no_harm,
)

from plait._src.engine.compiler.options import Options
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.stopping import Going
from plait._src.engine.ir.types import BATCH, BOOL, FLOAT32, Type
from plait._src.engine.runtime.executable import Executable
from support.programs import TIME, over_time

LONGEST = 60
LIMITS = np.float32([1, 3] * 8 + [7, 0, 2])
"""The frames for which each sequence goes on. The first 16 are one ensemble's."""


def counting(width, has_lag):
    """Each element of the state counts the steps. Reading `going` puts that in the same loop."""
    build = Builder()
    limits = build.input(Type(FLOAT32, BATCH, ())).broadcast_rows(TIME)
    state = build.declare(Type(FLOAT32, TIME, (width,)))
    going = build.declare(Type(BOOL, TIME, ()))
    before = state.shift(1).map("max", going.shift(1).cast(FLOAT32))
    if has_lag:
        before = before.map("max", state.shift(2).map("sqrt").shift(-1))
    build.define(state, before + 1)
    build.define(going, state.reduce("max").reshape(()).map("less_equal", limits).cast(BOOL).apply(Going()))
    return build.finish([state, going])


@pytest.mark.parametrize("has_lag", [False, True])
@pytest.mark.parametrize(("width", "is_graph"), [(2, False), (200, False), (2, True)])
def test_a_loop_computes_nothing_after_its_sequences_have_ended(width, is_graph, has_lag, emulator):
    """The emulator's new memory is full of NaNs. A wide state is divided among blocks, which must stop together."""
    geometry = over_time([LONGEST] * len(LIMITS))
    options = Options(frozenset(["resident-loops"] if is_graph else []))
    (states, going), _ = Executable(counting(width, has_lag), backend="cuda", options=options)([LIMITS], geometry)
    counts = states[:, -1].reshape(LONGEST, -1)
    times = np.arange(LONGEST)[:, None]
    np.testing.assert_array_equal(going.reshape(LONGEST, -1), times < LIMITS)
    assert (counts == times + 1)[times <= LIMITS].all()
    lag = 1 if has_lag else 0
    assert np.isnan(counts[8 + lag :]).all()
    if is_graph:
        assert emulator.counts["graph launches"] == 3, "one replay is launched while the host waits for the news"
    else:
        assert np.isnan(counts[4 + lag :, :16]).all()
