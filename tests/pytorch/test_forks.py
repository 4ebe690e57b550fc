import os

import pytest

from support.processes import run_script

SCRIPT = """
import os, signal, torch

def run():
    import plait as P
    from plait.torch import Module

    dense = P.layers.Dense(512, init=1, bias=False)(P.input_variable(512))
    with torch.no_grad():
        for _ in range(3):
            output = Module(dense)(rows)
    return output.numpy().min()

torch.set_num_threads(2)
rows = torch.ones(2048, 512)  # This starts OpenMP's threads.
{parent}
if not os.fork():
    signal.alarm(60)
    {child}
    os._exit(int(run() != 512))
print(os.wait()[1])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    ("parent", "child"),
    [("run()", "torch.set_num_threads(1)"), ("import plait", ""), ("", "torch.set_num_threads(1)")],
    ids=["run before", "imported before", "imported after"],
)
def test_a_forked_child_does_not_wait_for_its_parents_threads(parent, child):
    assert run_script(SCRIPT.format(parent=parent, child=child), PLAIT_THREADS="2").strip() == "0"
