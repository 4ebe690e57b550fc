"""Whatever a cell changes is left as a Python loop would leave it, or is refused."""

import copy
import itertools
import random
import time
from collections import deque

import numpy as np
import pytest
import torch
from pytorch.loops import Fire, assert_agree, each_alone, loop, packed_together, pair_loop, randn
from torch import nn

from plait.torch import Recurrence

pytestmark = pytest.mark.usefixtures("interpreted")


class Mirrored(nn.Module):
    """As the neurons of snnTorch."""

    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.zeros(0), persistent=False)

    def forward(self, x, level):
        self.level = level
        self.previous = self.level
        self.level = 0.9 * self.level.tanh() + x
        return self.level

    def left(self):
        return self.level, self.previous


class Penalised(nn.Module):
    def __init__(self):
        super().__init__()
        self.penalty = torch.tensor(0.0)

    def forward(self, x, h):
        h = torch.tanh(x + h)
        self.penalty = self.penalty + h.square().mean()
        return h

    def left(self):
        return self.penalty


class Remembering(nn.Module):
    """As the neurons of SpikingJelly, whose potential begins as a number."""

    def __init__(self):
        super().__init__()
        self.memories, self.layers = {"v": 0.0}, [None, None]

    def forward(self, x, h):
        self.memories["v"] = 0.5 * self.memories["v"] + x
        self.layers[1] = h if self.layers[1] is None else self.layers[1] * x.sin()
        return (self.memories["v"] * self.layers[1] + h).tanh()

    def left(self):
        return self.memories["v"], self.layers[1]


class Lazy(nn.Module):
    def __init__(self):
        super().__init__()
        self.mask = None

    def forward(self, x, h):
        if self.mask is None:
            self.mask = x.detach().mean(0)
        return (self.mask * h + x).tanh()

    def left(self):
        return self.mask


class Accumulating(nn.Module):
    """Its buffer has no gradient until the first step has written to it."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3, 2))

    def forward(self, x, h):
        spikes = Fire.apply(self.total.clone() - 1, 2.0)
        self.total += x * h
        return spikes + h / 2

    def left(self):
        return self.total


class Normalised(nn.Module):
    """Each of these writes to its buffers in place."""

    def __init__(self):
        super().__init__()
        self.norm, self.mix = nn.BatchNorm1d(2), nn.utils.parametrizations.spectral_norm(nn.Linear(2, 2))
        self.decay = nn.Parameter(torch.tensor([0.5, 3]))

    def forward(self, x, h):
        with torch.no_grad():
            self.decay.clamp_(0, 1)
        return self.norm(self.mix(h) + x + 1) * self.decay.clone()

    def left(self):
        return [*self.buffers(), self.decay.detach()]


@pytest.mark.parametrize("kind", [Mirrored, Penalised, Remembering, Lazy, Accumulating, Normalised])
def test_assignments_and_writes_are_carried_out(kind, work):
    ours = kind().double()
    theirs, state = copy.deepcopy(ours), randn(3, 2)
    for steps in 4, 1, 3, 2:
        work.clear()
        sequence = randn(steps, 3, 2)
        found, expected = Recurrence(ours)(sequence, state), loop(theirs, sequence, state)
        assert_agree((found, ours.left()), (expected, theirs.left()), [sequence, state])
    assert not work


def test_what_a_cell_stores_need_not_have_a_gradient():
    first, second, gain = Mirrored(), Mirrored(), randn(2)

    def cell(x, state):
        level = first(x, state[1])
        return second(level * gain, state[0]), level

    sequence, state = randn(3, 2, 2).detach(), (torch.zeros(2, 2).double(),) * 2
    for _ in range(3):
        assert_agree(Recurrence(cell)(sequence, state), loop(cell, sequence, state), [gain])


def test_a_cell_that_mirrors_its_state_takes_packed_sequences():
    sequences, state = [randn(n, 2) for n in (2, 4, 1)], randn(3, 2)
    found = packed_together(Recurrence(Mirrored()), sequences, state)
    assert_agree(found, each_alone(loop, Mirrored(), sequences, state), [*sequences, state])


@pytest.mark.parametrize("has_gradient", [True, False])
def test_a_cell_may_keep_all_its_state_on_itself(has_gradient):
    ours, theirs, gain = Remembering(), Remembering(), randn(2)
    sequence = randn(3, 2, 2).detach().requires_grad_(has_gradient)
    found = Recurrence(lambda x, _: (gain * ours(x, x), ()))(sequence, ())
    assert_agree(found, pair_loop(lambda x, _: (gain * theirs(x, x), ()), sequence, ()), [gain])
    assert ours.memories["v"].requires_grad == has_gradient


def test_a_lazy_module_is_set_up():
    dense, sequence, state = nn.LazyLinear(2, dtype=torch.float64), randn(3, 2, 5), randn(2, 2)

    def cell(x, h):
        return dense(x) * h

    assert_agree(Recurrence(cell)(sequence, state), loop(cell, sequence, state), [sequence, dense.weight])


def test_a_cell_may_write_to_its_arguments_and_print(capsys):
    def cell(x, state):
        print("step")
        state[0] = state[0].mul_(0.5).add_(x.relu_())
        return state

    sequence, state = randn(3, 2, 2), randn(2, 2)
    before = sequence.clone(), state.clone()
    expected = loop(lambda x, h: h * 0.5 + x.relu(), sequence, state)
    assert_agree(Recurrence(cell)(sequence, [state]), (expected[0], [expected[1]]), [sequence, state])
    torch.testing.assert_close((sequence, state), before)


def counts(own, x):
    own.count += 1


def counts_in_a_dict(own, x):
    own.table["count"] = own.table.get("count", 0) + 1


def flips(own, x):
    own.count = 1 - own.count


def delays(own, x):
    own.older, own.old = own.old, x


def slides(own, x):
    own.items = [*own.items[1:], x]


def grows(own, x):
    own.old = torch.cat([own.old, x])


@pytest.mark.parametrize(
    ("effect", "complaint"),
    [
        (counts, "changes .*count"),
        (counts_in_a_dict, "changes .*table.count"),
        (flips, "changes .*count"),
        (delays, "changes .*older"),
        (slides, "changes .*items"),
        (grows, "changes .*old"),
        (lambda own, x: own.items.append(x), "changes .*items"),
        (lambda own, x: own.queue.append(x), "changes .*queue"),
        (lambda own, x: own.table.update({len(own.table): x}), "changes .*table"),
        (lambda own, x: next(own.numbers), "cannot follow|changes"),
        (lambda own, x: random.random(), "random numbers from Python"),
        (lambda own, x: np.random.rand(), "random numbers from Python"),
        (lambda own, x: own.generator.normal(), "random numbers from Python|cannot follow"),
        (lambda own, x: time.perf_counter(), "cannot follow"),
    ],
)
@pytest.mark.filterwarnings("ignore:the cell keeps being compiled")
def test_what_only_python_could_repeat_is_refused(effect, complaint):
    zeros = torch.zeros(3, 2)
    own = type("Own", (), {})()
    vars(own).update(count=0, table={}, old=zeros, older=zeros, items=[zeros] * 3)
    own.queue, own.numbers, own.generator = deque([zeros] * 2, 2), itertools.count(), np.random.default_rng(0)

    def cell(x, h):
        found = effect(own, x)
        return h + x * (1 if found is None else found) + own.older + own.items[0]

    with pytest.raises(NotImplementedError, match=complaint) as caught:
        Recurrence(cell)(torch.ones(5, 3, 2), zeros)
    assert "at test_side_effects.py" in str(caught.value)
