"""The products that the natural gradient takes of rows that are never joined."""

import numpy as np
import pytest

from plait._src.kaldi.components.joined import Columns, Joined


@pytest.mark.parametrize(("rows", "dim"), [(9, 4), (3001, 301)], ids=["by NumPy", "by Plait's routines"])
def test_products_are_those_of_the_joined_matrix(rows, dim):
    rng = np.random.default_rng(0)
    frames, other = rng.normal(size=(rows, dim)).astype("f"), rng.normal(size=(rows - 1, 3)).astype("f")
    earlier, later = np.arange(-1, rows - 2), np.arange(1, rows)
    joined = Joined((Columns(frames, earlier), Columns(other), Columns(frames, later)), has_ones=True)
    whole = np.hstack([np.pad(frames[:-2], ((1, 0), (0, 0))), other, frames[1:], np.ones((rows - 1, 1))])
    kept = np.flatnonzero(np.arange(rows - 1) % 5 != 2)
    for ours, expected in ((joined, whole), (joined.only(kept), whole[kept])):
        basis, weights = (rng.normal(size=shape).astype("f") for shape in [(13, ours.width), (len(ours), 13)])
        np.testing.assert_array_equal(ours.dense(), expected)
        assert ours.squared_norm() == pytest.approx(np.square(expected).sum(), rel=1e-6)
        np.testing.assert_allclose(ours.along(basis), expected @ basis.T, atol=1e-3)
        np.testing.assert_allclose(ours.weighted_by(weights), weights.T @ expected, atol=1e-3)
