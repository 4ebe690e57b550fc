"""Cells from published packages in `Recurrence`, beside a Python loop: values, gradients and times.

    pip install snntorch norse spikingjelly ncps mambapy torch-kf LRU-pytorch xlstm torchrl
    python benchmarks/published_cells.py [NAME...]

It exits 1 if a cell disagrees with the loop, or is not three times as fast. Run it on an idle machine.
"""

import argparse
import statistics
import sys
import time
from importlib.metadata import version
from typing import Any, NamedTuple

import torch
from torch import nn, randn, zeros
from torch.utils._pytree import tree_leaves, tree_map

from plait.torch import Recurrence

STEPS, BATCH, WIDTH = 200, 16, 128
GOAL = 3


class Case(NamedTuple):
    """`cell` returns (output, state). `owner` has its weights."""

    package: str
    cell: Any
    owner: nn.Module
    inputs: Any
    state: Any


def currents():
    return randn(STEPS, BATCH, WIDTH)


def leaky():
    import snntorch

    neuron = snntorch.Leaky(beta=torch.rand(WIDTH), learn_beta=True, learn_threshold=True)
    return Case("snntorch", neuron, neuron, currents(), zeros(BATCH, WIDTH))


def recurrent_leaky():
    import snntorch

    neuron = snntorch.RLeaky(beta=0.8, linear_features=WIDTH, learn_beta=True)
    return Case("snntorch", lambda x, state: (new := neuron(x, *state), new), neuron, currents(), two_zeros())


def synaptic():
    import snntorch

    neuron = snntorch.Synaptic(alpha=0.7, beta=0.8, learn_alpha=True, learn_beta=True)
    return Case("snntorch", lambda x, state: ((new := neuron(x, *state))[0], new[1:]), neuron, currents(), two_zeros())


def two_zeros():
    return zeros(BATCH, WIDTH), zeros(BATCH, WIDTH)


def norse_lif():
    import norse.torch

    neuron = norse.torch.LIFCell()
    return Case("norse", neuron, neuron, 2 * currents(), None)


def norse_recurrent():
    import norse.torch

    neuron = norse.torch.LIFRecurrentCell(WIDTH, WIDTH)
    return Case("norse", neuron, neuron, currents(), None)


def spikingjelly_lif():
    from spikingjelly.activation_based.neuron import LIFNode

    return spikingjelly_case(LIFNode())


def spikingjelly_parametric():
    from spikingjelly.activation_based.neuron import ParametricLIFNode

    return spikingjelly_case(ParametricLIFNode())


def spikingjelly_case(node):
    def cell(x, v):
        node.v = v
        return node(x), node.v

    return Case("spikingjelly", cell, node, 2 * currents(), zeros(BATCH, WIDTH))


def liquid_time_constant():
    from ncps.torch import LTCCell
    from ncps.wirings import AutoNCP

    cell = LTCCell(AutoNCP(32, 8), in_features=16)
    return Case("ncps", cell, cell, randn(STEPS, BATCH, 16), zeros(BATCH, 32))


def closed_form():
    from ncps.torch import CfCCell

    cell = CfCCell(32, 64)
    return Case("ncps", lambda x, h: cell(x, h, 1.0), cell, randn(STEPS, BATCH, 32), zeros(BATCH, 64))


def mamba():
    from mambapy.mamba import Mamba, MambaConfig

    model = Mamba(config := MambaConfig(d_model=64, n_layers=2))
    caches = [(None, zeros(BATCH, config.d_inner, config.d_conv - 1)) for _ in model.layers]
    return Case("mambapy", model.step, model, randn(STEPS, BATCH, 64), caches)


def kalman():
    from torch_kf import GaussianState, KalmanFilter

    matrices = nn.ParameterList(
        [0.9 * torch.eye(6) + 0.05 * randn(6, 6), randn(3, 6), 0.1 * torch.eye(6), torch.eye(3)]
    )
    kf = KalmanFilter(*matrices)

    def cell(z, state):
        new = kf.update(kf.predict(GaussianState(*state)), z)
        return new.mean, (new.mean, new.covariance)

    start = zeros(BATCH, 6, 1), torch.eye(6).repeat(BATCH, 1, 1)
    return Case("torch-kf", cell, matrices, randn(STEPS, BATCH, 3, 1), start)


def linear_recurrent_unit():
    from LRU_pytorch import LRU

    m, inputs = LRU(64, 64, WIDTH), randn(STEPS, BATCH, 64)

    # The package has only a loop over whole sequences, so the adapter states its step.
    def cell(x, h):
        h = torch.exp(1j * m.theta_log.exp() - m.nu_log.exp()) * h + m.gamma_log.exp() * (x.cfloat() @ m.B.T)
        return (h @ m.C.T).real + x @ m.D.T, h

    case = Case("LRU-pytorch", cell, m, inputs, zeros(BATCH, WIDTH, dtype=torch.complex64))
    torch.testing.assert_close(loop(cell, inputs, case.state)[0][:, 0], m(inputs[:, 0]), rtol=1e-3, atol=1e-3)
    return case


def matrix_lstm():
    from xlstm.blocks.mlstm.cell import mLSTMCell, mLSTMCellConfig

    cell = mLSTMCell(mLSTMCellConfig(context_length=STEPS, embedding_dim=64, num_heads=4))
    inputs = tuple(randn(STEPS, BATCH, 1, 64) for _ in "qkv")
    # The step changes its arguments in place, which a Python loop cannot allow on the frames of one tensor.
    return Case("xlstm", lambda x, state: cell.step(*map(torch.clone, x), state), cell, inputs, None)


def state_space_model():
    from torchrl.modules import RSSMPosterior, RSSMPrior

    prior = RSSMPrior(zeros(4), WIDTH, WIDTH, 32, action_dim=4)
    posterior = RSSMPosterior(WIDTH, 32, rnn_hidden_dim=WIDTH, obs_embed_dim=64)

    # The noise is an input, so that both ways see the same.
    def cell(x, state):
        *expected, _, belief = prior(*state, x["action"])
        return (expected, found := posterior(belief, x["seen"], x["noise"])), (found[2], belief)

    inputs = {name: randn(STEPS, BATCH, size) for name, size in [("action", 4), ("seen", 64), ("noise", 32)]}
    return Case("torchrl", cell, nn.ModuleList([prior, posterior]), inputs, (zeros(BATCH, 32), zeros(BATCH, WIDTH)))


CASES = {
    "Leaky": leaky,
    "RLeaky": recurrent_leaky,
    "Synaptic": synaptic,
    "LIFCell": norse_lif,
    "LIFRecurrentCell": norse_recurrent,
    "LIFNode": spikingjelly_lif,
    "ParametricLIFNode": spikingjelly_parametric,
    "LTCCell": liquid_time_constant,
    "CfCCell": closed_form,
    "Mamba": mamba,
    "KalmanFilter": kalman,
    "LRU": linear_recurrent_unit,
    "mLSTMCell": matrix_lstm,
    "RSSM": state_space_model,
}


def loop(cell, inputs, state):
    outputs, state = [], tree_map(lambda x: x, state)  # A cell may assign to a list in its state.
    leaves = [x.unbind() for x in tree_leaves(inputs)]
    for frame in zip(*leaves):
        remaining = iter(frame)
        output, state = cell(tree_map(lambda _, remaining=remaining: next(remaining), inputs), state)
        outputs.append(output)
    return tree_map(lambda *steps: torch.stack(steps), *outputs), state


def training_step(run, case):
    """The outputs, the final state and the gradients."""
    results = tree_leaves(run(case.inputs, case.state))
    loss = sum(x.abs().mean() for x in results)
    return [*results, *torch.autograd.grad(loss, [*tree_leaves(case.inputs), *learned(case)], allow_unused=True)]


def learned(case):
    return [x for x in case.owner.parameters() if x.requires_grad]


def disagreement(found, expected):
    """The largest difference, relative to the norm of its tensor."""
    if [x is None for x in found] != [x is None for x in expected]:
        return float("inf")
    pairs = [(x.detach(), y.detach()) for x, y in zip(found, expected) if x is not None]
    return float(torch.stack([(x - y).norm() / y.norm().clamp_min(1e-12) for x, y in pairs]).max())


def milliseconds(runs, case):
    """The medians of alternating runs."""
    times = [[] for _ in runs]
    for _ in range(9):
        for run, own in zip(runs, times):
            training_step(run, case)
            began = time.perf_counter()
            training_step(run, case)
            own.append(1e3 * (time.perf_counter() - began))
    return [statistics.median(own) for own in times]


def compare(name, is_timed):
    torch.manual_seed(0)
    case = CASES[name]()
    for x in tree_leaves(case.inputs):
        x.requires_grad_()
    runs = Recurrence(case.cell), lambda inputs, state: loop(case.cell, inputs, state)
    # The first call may differ from later ones, in which a cell has set itself up.
    first, later, expected = (training_step(run, case) for run in (runs[0], *runs))
    error = max(disagreement(first, expected), disagreement(later, expected))
    row = f"{case.package} {version(case.package)}".ljust(20) + f"{name:19}differs by {error:.0e}"
    if not is_timed:
        print(row, flush=True)
        return error < 1e-3
    ours, theirs = milliseconds(runs, case)
    print(f"{row}{ours:8.2f} ms, the loop {theirs:7.1f} ms, {theirs / ours:5.1f} times", flush=True)
    return error < 1e-3 and theirs / ours >= GOAL


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(CASES)}")
    parser.add_argument("--untimed", action="store_true", help="only compare the results")
    args = parser.parse_args()
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    passed = [compare(name, not args.untimed) for name in args.names or CASES]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
