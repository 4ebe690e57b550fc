"""Sums over a weighted graph's arcs on a card."""

import numpy as np

from support.weighted_graphs import check_second_derivatives, check_shared_graph


def test_a_shared_graph(backend):
    check_shared_graph(np.float32, (3, 0, 1, 6), 19, 70, 17, 0.1)


def test_derivatives_nest(backend):
    check_second_derivatives(0.0)
