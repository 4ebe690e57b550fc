"""Whatever is done to a sound file, each parser reads it or raises a PlaitError. `fuzz/` tries far more of the same."""

import contextlib
import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fuzz.targets import NAMES, load
from plait import PlaitError

splices = st.tuples(st.floats(0, 1), st.integers(0, 4), st.binary(max_size=4))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
def test_a_changed_file_is_read_or_refused(name, monkeypatch):
    target = load(name)
    monkeypatch.setenv("PLAIT_BACKEND", target.backend)
    seeds, outcomes = target.seeds(), set()

    @settings(derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck))
    @given(st.integers(), st.integers(0, 3), splices)
    def check(seed, changes, splice):
        def havoc(data):
            at = int(splice[0] * len(data))
            return data[:at] + splice[2] + data[at + splice[1] :]

        rng = random.Random(seed)
        data = rng.choice(seeds)
        for _ in range(changes):
            data = target.mutate(data, rng, seeds, havoc)
        outcome = "refused"
        with contextlib.suppress(PlaitError):
            target.run(data)
            outcome = "read"
        outcomes.add(outcome)

    check()
    assert outcomes == {"read", "refused"}
