"""What one call leaves for the next must not change what the next one gives."""

import inspect

import pytest
import torch
from pytorch.loops import assert_agree, loop, randn

from plait.torch import Recurrence

pytestmark = pytest.mark.usefixtures("interpreted")


def test_modes_and_sizes_alternate_without_more_captures(work):
    cell = torch.nn.RNNCell(2, 3).double()
    layer = Recurrence(cell)

    def run_all():
        for mode in torch.inference_mode, torch.no_grad, torch.enable_grad:
            for steps, batch in (3, 2), (4, 2), (2, 4):
                with mode():
                    x, state = randn(steps, batch, 2), randn(batch, 3)
                    found, expected = layer(x, state), loop(cell, x, state)
                torch.testing.assert_close(found, expected)
                assert found[0].requires_grad == expected[0].requires_grad

    run_all()
    work.clear()
    run_all()
    assert not work


def test_results_may_be_changed_in_place():
    def cell(x, h):
        return (x * h).tanh()

    x, state = randn(3, 2, 2), randn(2, 2)
    found = [result.mul_(3) for result in Recurrence(cell)(x, state)]
    assert_agree(found, [3 * result for result in loop(cell, x, state)], [x, state], order=2)


@pytest.mark.skipif("isolate_recompiles" not in inspect.signature(torch.compile).parameters, reason="it is newer")
def test_a_capture_is_found_where_a_compiled_caller_isolates_its_own(work):
    def cell(x, h):
        return x - h

    layer, x, state = torch.compiler.disable(Recurrence(cell).forward), randn(3, 2, 2), randn(2, 2)
    caller = torch.compile(lambda x: layer(x.sin(), state), backend="eager", isolate_recompiles=True)
    with torch.no_grad():
        for _ in range(3):
            torch.testing.assert_close(caller(x), loop(cell, x.sin(), state))
    assert work["captures"] == 1
