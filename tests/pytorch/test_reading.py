"""Whatever a cell reads is current, and a cell that has not changed is not captured again."""

import dataclasses
import functools
import gc
import math
import os
import sysconfig
import types
import warnings
import weakref
from collections import namedtuple

import numpy as np
import pytest
import scipy.special
import torch
from pytorch.loops import assert_agree, loop, randn
from torch import nn

from plait._src.torch.capture import watching
from plait.torch import Recurrence

pytestmark = pytest.mark.usefixtures("interpreted")

GAIN = 1.0
PACKAGE = types.ModuleType("package")
PACKAGE.config = types.SimpleNamespace(limit=2.0)


@dataclasses.dataclass(slots=True)
class Settings:
    offset: float = 0


class Scaled(nn.Module):
    power = 1

    def __init__(self):
        super().__init__()
        self.settings, self.extras, self.activation, self.epoch = Settings(), [torch.ones(1)], torch.tanh, 0
        self.table, self.array, self.inner = {"slope": 1}, np.ones(2, np.float32), nn.Identity()
        self.register_buffer("decay", torch.tensor(0.5))

    def gain(self, extra=1):
        return GAIN * extra

    def forward(self, x, h):
        x = self.inner(x) * self.extras[0] * torch.from_numpy(self.array) * self.table["slope"] ** self.power
        return self.activation(self.decay * h + self.gain() * x + self.settings.offset) * PACKAGE.config.limit


def test_changes_take_effect_and_only_those_of_python_values_cost_a_capture(monkeypatch, work):
    cell, sequence, state = Scaled(), torch.randn(2, 2, 2), torch.randn(2, 2)
    free = [
        lambda: setattr(cell, "epoch", 1),
        lambda: cell.decay.fill_(0.9),
        lambda: setattr(cell, "decay", torch.tensor(0.3)),
        lambda: cell.extras.__setitem__(0, torch.rand(1)),
        lambda: cell.array.fill(2),
    ]
    dear = [
        lambda: setattr(cell.settings, "offset", 0.3),
        lambda: setattr(cell, "activation", torch.sin),
        lambda: cell.table.update(slope=2),
        lambda: monkeypatch.setattr(Scaled, "power", 2),
        lambda: monkeypatch.setitem(globals(), "GAIN", 2.0),
        lambda: monkeypatch.setattr(PACKAGE.config, "limit", 3.0),
        lambda: monkeypatch.setattr(Scaled.gain, "__defaults__", (0.5,)),
        lambda: monkeypatch.setattr(Scaled, "gain", lambda self: 0.1),
        lambda: cell.inner.register_forward_pre_hook(lambda module, inputs: inputs[0] + 1),
        lambda: cell.register_forward_hook(lambda module, inputs, h: -h),
    ]
    layer = Recurrence(cell)
    layer(sequence, state)
    work.clear()
    for change in free:
        change()
        torch.testing.assert_close(layer(sequence, state), loop(cell, sequence, state))
    assert not work
    with pytest.warns(RuntimeWarning, match="keeps being compiled anew"):
        for change in dear:
            change()
            torch.testing.assert_close(layer(sequence, state), loop(cell, sequence, state))


@pytest.mark.parametrize("name", [None, "__main__", "installed"])
def test_the_globals_of_installed_and_executed_code_are_followed(name):
    scope = {"GAIN": 1.0} | ({"__name__": name} if name else {})
    source = "def scaled(x): return x * GAIN\ndef cell(x, h): return scaled(x + h)"
    exec(compile(source, sysconfig.get_path("purelib") + "/installed.py", "exec"), scope)
    sequence, state = randn(3, 2, 2), randn(2, 2)
    for scope["GAIN"] in 1.0, 0.1:
        assert_agree(Recurrence(scope["cell"])(sequence, state), loop(scope["cell"], sequence, state), [sequence])


@pytest.mark.parametrize(
    ("use", "values"),
    [
        (lambda f, x: f(x), [torch.sin, torch.cos, torch.ops.aten.tanh, torch.Tensor.exp, torch.Tensor.neg]),
        (lambda f, x: f(x), [nn.LeakyReLU(0.1), nn.LeakyReLU(0.4), functools.partial(torch.mul, other=2)]),
        (lambda f, x: x * f(2.0), [math.sqrt, math.exp, np.log, np.sin, scipy.special.erf, scipy.special.gamma]),
        (lambda number, x: x * number, [np.float64(1), np.float64(2), np.int64(3)]),
        (lambda name, x: x * float(os.getenv("PLAIT_TEST_GAIN")), ["1", "2"]),
    ],
)
def test_a_value_that_takes_anothers_place_is_noticed(use, values, monkeypatch):
    sequence, state = randn(2, 2, 2), randn(2, 2)
    for value in values:
        monkeypatch.setenv("PLAIT_TEST_GAIN", str(value))

        def cell(x, h, value=value):
            return use(value, x + h).tanh()

        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            torch.testing.assert_close(Recurrence(cell)(sequence, state), loop(cell, sequence, state))


def test_tensors_get_gradients_wherever_they_are_kept():
    first, second, third = weights = [nn.Parameter(randn(2)) for _ in range(3)]
    constants, shift = namedtuple("Constants", "decay")(first), functools.partial(torch.add, other=second)

    def cell(x, h, derived=third.exp()):  # noqa: B008
        return shift(constants.decay * h + x * derived).tanh()

    sequence, state = randn(3, 2, 2), randn(2, 2)
    assert_agree(Recurrence(cell)(sequence, state), loop(cell, sequence, state), weights)


def test_a_weight_that_autograd_would_not_reach_gets_no_gradient():
    level, stopped, rounded, late, gain = weights = [nn.Parameter(randn(2)) for _ in range(5)]

    def cell(x, state):
        return gain * (x + state[0]) * (x > level) + stopped.detach() + (x * rounded).sign(), state[1] + late * x

    sequence, state = randn(3, 2, 2).detach(), (torch.zeros(2, 2).double(),) * 2
    found, expected = (
        torch.autograd.grad(run(sequence, state)[0].sum(), weights, allow_unused=True)
        for run in (Recurrence(cell), functools.partial(loop, cell))
    )
    assert [x is None for x in found] == [True, True, False, True, False]
    torch.testing.assert_close(found, expected)
    assert not Recurrence(lambda x, h: (x > level).double())(sequence, state[0])[0].requires_grad


def test_the_cell_sees_whether_gradients_are_enabled():
    def cell(x, h):
        return torch.sigmoid(x + h) if torch.is_grad_enabled() else (x + h > 0).double()

    sequence, state = randn(3, 2, 2), randn(2, 2)
    for mode in torch.enable_grad, torch.no_grad:
        with mode():
            torch.testing.assert_close(Recurrence(cell)(sequence, state), loop(cell, sequence, state))


class Owner(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.layer = nn.GRUCell(2, 2), Recurrence(self.step)

    def step(self, x, h):
        return self.gru(x, h)

    def forward(self, sequence, state):
        gain = sequence.mean()
        return Recurrence(lambda x, h: self.step(x * gain, h))(*self.layer(sequence, state))


def test_new_layers_closures_and_owners_share_a_capture_and_are_not_kept_alive(work):
    sequence, state = torch.randn(3, 2, 2), torch.randn(2, 2)
    for _ in range(3):
        work.clear()
        model = Owner()
        hidden, last = loop(model.step, sequence, state)
        torch.testing.assert_close(model(sequence, state), loop(model.step, hidden * sequence.mean(), last))
    assert not work
    weight = weakref.ref(model.gru.weight_hh)
    del model, hidden, last
    gc.collect()
    assert weight() is None


def test_captures_that_have_been_crowded_out_are_freed_with_their_sizes_and_guards(monkeypatch):
    made, make = [], watching._make_capture
    functions, start = [], watching.Watcher.start_afresh

    def make_and_watch(*arguments):
        capture = make(*arguments)
        made.append([weakref.ref(capture), weakref.ref(capture.results[0].fake_mode.shape_env)])
        return capture

    def start_and_watch(watcher, contexts):
        start(watcher, contexts)
        functions.append(weakref.ref(watcher._function))

    monkeypatch.setattr(watching, "_make_capture", make_and_watch)
    monkeypatch.setattr(watching.Watcher, "start_afresh", start_and_watch)
    monkeypatch.setattr(watching, "_CAPTURES_KEPT", 1)
    for gain in (0.5, 0.25, 0.125):
        layer = Recurrence(lambda x, h, gain=gain: gain * h + x)
        assert layer(torch.ones(2, 3, 1), torch.zeros(3, 1))[1][0] == 1 + gain
        (entry,) = torch._C._dynamo.eval_frame._debug_get_cache_entry_list(functions[-1]().__code__)
        made[-1].append(weakref.ref(entry.guard_manager))
    for _ in range(3):  # What one collection frees in C++ leaves garbage for the next.
        gc.collect()
    assert [each() for each in made[0]] == [None] * 3 and made[-1][0]()


def test_pytorch_runs_what_reads_only_weights():
    mix, kernel = nn.utils.parametrizations.orthogonal(nn.Linear(3, 3).double()), randn(4)

    def cell(x, h):
        return torch.tanh(x * torch.fft.rfft(kernel).abs() + mix(h) * torch.hann_window(3, dtype=x.dtype))

    sequence, state = randn(3, 2, 3), randn(2, 3)
    wrt = [kernel, sequence, *mix.parameters()]
    assert_agree(Recurrence(cell)(sequence, state), loop(cell, sequence, state), wrt, order=2)
