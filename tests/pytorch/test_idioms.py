"""Ways of writing a cell that are found in other people's code."""

import enum
import functools
import logging
import math

import numpy as np
import pytest
import scipy.special
import torch
from pytorch.loops import assert_agree, loop, randn
from torch import distributions, nn
from torch.autograd import Variable
from torch.nn.utils import parametrizations, prune

from plait.torch import Recurrence

pytestmark = pytest.mark.usefixtures("interpreted")

SCALE, WIDTH, ARRAY, LOG = np.sqrt(3), np.int64(4), np.arange(4.0), logging.getLogger("cell")


class Mode(enum.Enum):
    DOUBLE = 2


@functools.lru_cache
def ramp(width):
    return torch.arange(width) / 8


def assert_runs_as_in_a_loop(functions, weights=()):
    def cell(x, h):
        return torch.stack([function(x + 0.5 * h).tanh() for function in functions]).mean(0)

    sequence, state = randn(3, 3, 4), randn(3, 4)
    assert_agree(Recurrence(cell)(sequence, state), loop(cell, sequence, state), [sequence, *weights])
    with torch.no_grad():
        torch.testing.assert_close(Recurrence(cell)(sequence, state), loop(cell, sequence, state))


def test_python_and_numpy():
    assert_runs_as_in_a_loop(
        [
            lambda x: x / np.sqrt(x.size(-1)) * np.pi + float(np.log(2)) * scipy.special.erf(1.0) * math.gamma(2.5),
            lambda x: x.view(-1, np.prod(x.shape[1:])) if np.sqrt(2) > 1 else x,
            lambda x: (x / SCALE if SCALE > 1 else x).view(-1, WIDTH),
            lambda x: x * torch.tensor(ARRAY) + torch.from_numpy(np.linspace(0, 1, 4)),
            lambda x: x * Mode.DOUBLE.value + ramp(4),
            lambda x: x.sin() if x != None and not x == None else x,  # noqa: E711, SIM201
            lambda x: LOG.debug("%s", x.shape) or x,
            lambda x: x + Variable(x.data.new(x.size()).fill_(1)) if isinstance(x, Variable) else x,
        ]
    )


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_weights_that_are_computed():
    layers = nn.ModuleList(nn.Linear(4, 4).double() for _ in range(3))
    nn.utils.weight_norm(layers[0])
    parametrizations.weight_norm(layers[1])
    prune.l1_unstructured(layers[2], "weight", 0.5)
    assert_runs_as_in_a_loop(layers, layers.parameters())


def test_attention_in_evaluation():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).double().eval()
    assert_runs_as_in_a_loop([lambda x: layer(torch.stack([x, x * x], 1))[:, 0]], layer.parameters())


def test_distributions(monkeypatch):
    monkeypatch.setattr(distributions.Distribution, "_validate_args", True)
    assert_runs_as_in_a_loop(
        [
            lambda x: distributions.OneHotCategorical(logits=x).probs,
            lambda x: distributions.kl_divergence(distributions.Normal(x, 1.0), distributions.Normal(x.sin(), x.exp())),
            lambda x: x + distributions.MultivariateNormal(x, (x * x + 1).diag_embed()).log_prob(x.sin())[:, None],
            lambda x: distributions.Beta(x.exp(), 2.0).log_prob(x.sigmoid()),
        ]
    )
