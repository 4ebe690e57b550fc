import runpy
from pathlib import Path

import pytest
import torch
from pytorch.loops import assert_agree, loop, randn

from plait.torch import Recurrence

CELLS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "torch_cells.py"))["CELLS"]


@pytest.mark.parametrize("kind", CELLS, ids=lambda kind: kind.__name__)
def test_values_and_two_derivatives_match_a_loop(kind):
    cell = kind(3, 6).double()
    sequence, state = randn(5, 4, 3), tuple(torch.rand(4, n).double().requires_grad_() for n in cell.widths)
    wrt = [sequence, *state, *cell.parameters()]
    assert_agree(Recurrence(cell)(sequence, state), loop(cell, sequence, state), wrt, order=2)


def test_float32_on_pytorchs_threads(monkeypatch):
    monkeypatch.delenv("PLAIT_THREADS", raising=False)
    cell, sequence, threads = torch.nn.GRUCell(40, 64), torch.randn(20, 8, 40), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert_agree(Recurrence(cell)(sequence), loop(cell, sequence), list(cell.parameters()), tolerance=2e-4)
    finally:
        torch.set_num_threads(threads)
