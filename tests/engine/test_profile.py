"""What a profile counts. Nothing here depends on how fast the machine is."""

import json

import numpy as np
import pytest

import plait as P

FRAMES, STEPS = 70, 3


class OnHost(P.ops.functions.UserFunction):
    def infer_outputs(self):
        x = self.inputs[0]
        return [P.output_variable(x.shape, x.dtype, x.dynamic_axes)]

    def forward(self, x, device=None, outputs_to_retain=None):
        return None, x

    def backward(self, state, root_gradients):
        return root_gradients


@pytest.fixture(scope="module")
def profiled():
    x, w, r = P.sequence.input_variable(16), P.parameter((16, 96), 0.01), P.parameter((96, 96), 0.01)

    def cell(h, x):
        projected = x @ w
        recurrent = h @ r
        return P.tanh(projected * recurrent + projected)

    model = P.layers.Recurrence(cell)(x)
    loss = P.reduce_sum(P.user_function(OnHost([model])))
    trainer = P.Trainer(model, loss, P.sgd(model.parameters, 0.1))
    data = {x: [np.ones((n, 16), "f") for n in (40, 30)]}
    trainer.train_minibatch(data)
    with P.debugging.Profile() as profile:
        for _ in range(STEPS):
            trainer.train_minibatch(data)
    trainer.train_minibatch(data)
    return profile


def operations(rows, text, phase):
    return sum(row.gflops * row.seconds * 1e9 for row in rows if text in row.what and row.phase == phase)


def test_a_product_is_charged_to_its_line_forward_and_backward(profiled):
    rows, product = profiled.rows(), 2 * STEPS * FRAMES * 96 * 96
    assert operations(rows, "recurrent = h @ r", "forward") == pytest.approx(product)
    assert operations(rows, "recurrent = h @ r", "backward") == pytest.approx(2 * product, rel=0.02)
    assert operations(rows, "projected = x @ w", "forward") == pytest.approx(product / 6)
    assert {row.phase for row in rows} == {"forward", "backward", "update"}
    assert all(row.seconds > 0 for row in rows) and rows == sorted(rows, key=lambda row: -row.seconds)


def test_lines_and_kernels_add_up_alike(profiled):
    lines, kernels = profiled.rows("line"), profiled.rows("kernel")
    assert sum(row.seconds for row in lines) == pytest.approx(sum(row.seconds for row in kernels))
    assert any("multiply 96 x 96 in a loop" in row.what for row in kernels)
    assert any("host" in row.what and row.seconds > 0 for row in kernels)
    table = profiled.table("kernel", limit=2).splitlines()
    assert len(table) == 5 and f"{len(kernels) - 2} more" in table[3] and "outside kernels" in table[4]
    assert "test_profile.py:" in str(profiled)
    with pytest.raises(P.ArgumentError, match="by must be"):
        profiled.rows("layer")


def test_a_trace_nests_kernels_in_loops_and_calls(profiled, tmp_path):
    profiled.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    calls = [event for event in events if event["cat"] == "call"]
    assert len(calls) == STEPS and sum(event["cat"] == "loop" for event in events) == 2 * STEPS
    for event in events:
        assert any(c["ts"] <= event["ts"] and event["ts"] + event["dur"] <= c["ts"] + c["dur"] + 1 for c in calls)
