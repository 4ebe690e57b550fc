"""Loops inside `torch.compile`, `torch.export` and `torch.onnx.export`, against Python loops."""

import io
import random

import pytest
import torch
from functorch.compile import make_boxed_func
from pytorch.loops import assert_agree, loop, randn
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.nn.utils.rnn import pack_sequence
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from plait._src.torch.outer import custom_operator
from plait.torch import GRU, Recurrence, scan

pytestmark = [
    pytest.mark.usefixtures("interpreted"),
    # PyTorch's tracers use much that PyTorch itself has deprecated.
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
    pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf"),
]


@pytest.fixture(autouse=True)
def retainable_graphs():
    with torch._functorch.config.patch(donated_buffer=False):
        yield


def compiled(function, backend="aot_eager", fullgraph=True, **options):
    return torch.compile(function, backend=backend, fullgraph=fullgraph, **options)


def python_loop(cell, reverse=False):
    return lambda x, state=None: loop(cell, x, state, reverse)


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        ctx.save_for_backward(v)
        return (v > 0).to(v.dtype)

    @staticmethod
    def backward(ctx, gradient):
        return gradient / (1 + ctx.saved_tensors[0].abs()) ** 2


def test_the_loop_is_one_operator_at_any_length_and_batch_size():
    weight, graphs = randn(4, 4), []

    def model(x, layer=Recurrence):
        mixed = weight.tanh() * x.mean()

        def cell(x, h):
            return Spike.apply(x @ mixed) + h.view(h.size(0), 2, 2).flip(1).flatten(1).tanh()

        output, h = layer(cell, reverse=True)(x.sin(), x[0])
        return output.relu_(), h

    def keep(graph, inputs):
        graphs.append(graph.code)
        return make_boxed_func(graph)

    backend = aot_autograd(fw_compiler=keep, bw_compiler=lambda graph, _: make_boxed_func(graph))
    fast = compiled(model, backend, dynamic=True)
    for steps, batch in (5, 3), (9, 2), (2, 7):
        x = randn(steps, batch, 4)
        assert_agree(fast(x), model(x, python_loop), [x, weight])
    assert [code.count("torch.ops.plait.loop.") for code in graphs] == [1]


def test_the_forward_pass_runs_once_and_its_values_are_freed(monkeypatch):
    x = randn(5, 3, 4)
    fast = compiled(lambda x: scan(lambda h, x: ((h * x).tanh(), None), x[0], x.cos())[0].sum())
    fast(x).backward()
    runs, run, earlier = [], custom_operator.SketchedLoop.run, set(custom_operator._passes)
    monkeypatch.setattr(custom_operator.SketchedLoop, "run", lambda *arguments: runs.append(1) or run(*arguments))
    loss = fast(x)
    loss.backward()
    assert len(runs) == 1 and set(custom_operator._passes) <= earlier


def test_a_pair_is_told_from_a_state_without_an_initial_one():
    lstm, readout, x = nn.LSTMCell(4, 3).double(), nn.Linear(3, 2).double(), randn(4, 2, 4)

    def cell(x, state):
        h, c = lstm(x, state)
        return {"y": readout(h)}, (h, c)

    hidden, final = loop(lstm, x)
    found = compiled(lambda x: Recurrence(cell)(x), "eager")(x)
    assert_agree(found, ({"y": readout(hidden)}, final), [x, *lstm.parameters(), readout.weight], order=2)


def test_a_compiler_may_write_into_the_state_after_a_single_step():
    def overwriting(graph, inputs):
        def run(*arguments):
            results = graph(*arguments)
            results[0].data.zero_()
            return results

        return make_boxed_func(run)

    x, layer = randn(1, 2, 4), Recurrence(lambda x, h: x.tanh() if h is None else x * h)
    backend = aot_autograd(fw_compiler=overwriting, bw_compiler=lambda graph, _: make_boxed_func(graph))
    (found,) = torch.autograd.grad(compiled(lambda x: layer(x)[1], backend)(x).sum(), x)
    torch.testing.assert_close(found, 1 - x.tanh() ** 2)


def test_numbers_and_weights_stay_current():
    linear, x = nn.Linear(4, 4).double(), randn(3, 2, 4)

    def model(x, decay, layer=Recurrence):
        return layer(lambda x, h: decay * h + linear(x))(x, x[0])

    fast = compiled(model)
    for decay in 0.5, 0.25, 0.75:
        linear.weight = nn.Parameter(randn(4, 4))
        assert_agree(fast(x, decay), model(x, decay, python_loop), [x, linear.weight])


def test_a_random_cell_draws_the_same_when_it_is_run_again_for_its_gradient():
    def dropped(x):
        return scan(lambda _, x: (None, nn.functional.dropout(x)), None, x.exp())[1].square()

    x = randn(6, 3, 8)
    fast = compiled(lambda x: checkpoint(dropped, x, use_reentrant=False))
    y = fast(x)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * y)
    assert not torch.equal(y[0] == 0, y[1] == 0) and not torch.equal(y, fast(x))


def test_the_first_call_may_be_inside_a_checkpoint():
    weight, x = randn(4, 4), randn(3, 2, 4)

    def model(x, layer=Recurrence):
        return layer(lambda x, h: (h @ weight + x).tanh())(x, x[0])[0].cos()

    assert_agree(checkpoint(compiled(model), x, use_reentrant=False), model(x, python_loop), [x, weight])


def test_autocast_is_kept():
    linear, x = nn.Linear(4, 4), torch.randn(3, 2, 4)

    def model(x, layer=Recurrence):
        with torch.autocast("cpu"):
            return layer(lambda x, state: (linear(x), state[1] + x))(x, (linear(x[0]), x[0]))

    with torch.inference_mode():
        torch.testing.assert_close(compiled(model)(x), model(x, python_loop), atol=0.02, rtol=0.02)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(()))

    def forward(self, x, h):
        self.count.add_(1)
        return h + self.count * x


class Assigning(nn.Module):
    def forward(self, x, h):
        self.last = h + x
        return self.last


@pytest.mark.parametrize("kind", [Counting, Assigning])
def test_a_cell_with_side_effects_is_a_graph_break(kind):
    ours, theirs, x = kind(), kind(), torch.randn(4, 2, 3)
    layer = Recurrence(ours)
    with pytest.raises(torch._dynamo.exc.Unsupported):
        compiled(lambda x: layer(x, x[0]))(x)
    torch.testing.assert_close(compiled(lambda x: layer(x, x[0]), fullgraph=False)(x), loop(theirs, x, x[0]))
    name = "count" if kind is Counting else "last"
    torch.testing.assert_close(getattr(ours, name), getattr(theirs, name))


def test_a_transform_around_the_loop_is_a_graph_break():
    def gradient(layer):
        return torch.func.grad(lambda x: layer(lambda x, h: x if h is None else (h * x).sin())(x)[0].sum())

    x = torch.randn(3, 2, 4)
    torch.testing.assert_close(compiled(gradient(Recurrence), fullgraph=False)(x), gradient(python_loop)(x))


def test_packed_input_is_a_graph_break():
    layer, sequences = Recurrence(lambda x, h: h + x), [torch.randn(n, 2) for n in (2, 4)]
    packed, start = pack_sequence(sequences, enforce_sorted=False), torch.zeros(1, 2)
    with pytest.raises(torch._dynamo.exc.Unsupported, match="PackedSequence"):
        compiled(lambda x: layer(x, start)[1])(packed)
    found = compiled(lambda x: layer(x, start)[1], fullgraph=False)(packed)
    torch.testing.assert_close(found, torch.stack([x.sum(0) for x in sequences]))


class Around(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.layer = Recurrence(cell)

    def forward(self, x):
        return self.layer(x, x[0])[0]


TRACERS = {
    "compile": lambda model, x: compiled(model)(x),
    "export": lambda model, x: torch.export.export(model, (x,)),
    "jit": lambda model, x: torch.jit._get_trace_graph(model, x),
}


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize(
    ("make_cell", "words"),
    [(lambda: lambda x, h: h + random.uniform(0, 1), "random"), (Counting, "changes")],
    ids=["random", "buffer"],
)
def test_what_one_traced_step_would_get_wrong_is_refused(tracer, make_cell, words):
    with pytest.raises(Exception, match=words):
        TRACERS[tracer](Around(make_cell()), torch.randn(3, 2, 4))


class Decoder(nn.Module):
    """It has no initial state, a context and a size in a closure, and integers in its state."""

    def __init__(self, layer=Recurrence):
        super().__init__()
        self.cell, self.layer = nn.GRUCell(4, 4), layer

    def forward(self, x):
        context, batch = x.mean(0), x.size(1)

        def step(x, state):
            h, count = (None, 2**60 + 1) if state is None else state
            h = self.cell(x.view(batch, 4) + context, h)
            return h, count - h.argmax(1)

        return tree_leaves(self.layer(step, reverse=True)(x))


def run_onnx(model, dynamo):
    onnxruntime = pytest.importorskip("onnxruntime")
    example, options = (torch.randn(5, 3, 4),), {"input_names": ["x"], "dynamo": dynamo}
    if dynamo:
        pytest.importorskip("onnxscript")
        shapes = ({0: torch.export.Dim("steps"), 1: torch.export.Dim("batch")},)
        program = torch.onnx.export(model.eval(), example, dynamic_shapes=shapes, verbose=False, **options)
        contents = program.model_proto.SerializeToString()
    else:
        file = io.BytesIO()
        torch.onnx.export(model.eval(), example, file, dynamic_axes={"x": {0: "steps", 1: "batch"}}, **options)
        contents = file.getvalue()
    session = onnxruntime.InferenceSession(contents)
    return lambda x: [torch.from_numpy(y) for y in session.run(None, {"x": x.numpy()})]


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning:torch", "ignore:::torch")
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_runs_at_other_lengths_and_batch_sizes(dynamo):
    model = Decoder()
    exported = run_onnx(model, dynamo)
    model.layer = python_loop
    for shape in (7, 2, 4), (1, 1, 4):
        x = torch.randn(shape)
        found, expected = exported(x), model(x)
        torch.testing.assert_close(found[:2], expected[:2])
        assert torch.equal(found[2], expected[2])


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:::torch")
def test_stacked_layers_go_to_onnx():
    ours, theirs, x = GRU(4, 3, num_layers=2), nn.GRU(4, 3, num_layers=2), torch.randn(7, 2, 4)
    theirs.load_state_dict(ours.state_dict())
    torch.testing.assert_close(run_onnx(ours, dynamo=False)(x), list(theirs(x)))


def test_an_exported_program_has_the_gradients_of_the_loop():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(randn(4, 4))

        def cell(self, x, h):
            return (h @ self.weight + x).tanh()

        def forward(self, x):
            return Recurrence(self.cell)(x, x.new_zeros(1, 4))

    model, x = Model(), randn(7, 3, 4)
    program = torch.export.export(model, (x[:5].detach(),), dynamic_shapes=({0: torch.export.Dim("steps")},))
    assert_agree(program.module()(x), loop(model.cell, x, x.new_zeros(3, 4)), [x, model.weight])
