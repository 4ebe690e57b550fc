"""Time five PyTorch cells in a Python loop, under torch.compile, and in plait.torch.Recurrence.

A step is the forward pass, the backward pass and an SGD update. torch.compile is given the cell, inside the Python
loop. With --unrolled it is also given the whole loop, which takes minutes to compile, and the faster of the two counts.
"""

import argparse
import copy
import statistics
import time

import torch
from torch import nn

import plait.torch


class LayerNormLSTM(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.from_input, self.from_state = nn.Linear(inputs, 4 * width), nn.Linear(width, 4 * width, bias=False)
        self.norm_input, self.norm_state, self.norm_cell = (nn.LayerNorm(n * width) for n in (4, 4, 1))
        self.widths = width, width

    def forward(self, x, state):
        h, c = state
        i, f, g, o = (self.norm_input(self.from_input(x)) + self.norm_state(self.from_state(h))).chunk(4, 1)
        c = self.norm_cell(f.sigmoid() * c + i.sigmoid() * g.tanh())
        return o.sigmoid() * c.tanh(), c


class GRU(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.from_input, self.from_state = nn.Linear(inputs, 3 * width), nn.Linear(width, 3 * width)
        self.widths = (width,)

    def forward(self, x, state):
        (h,) = state
        (xr, xz, xn), (hr, hz, hn) = self.from_input(x).chunk(3, 1), self.from_state(h).chunk(3, 1)
        reset, keep = torch.sigmoid(xr + hr), torch.sigmoid(xz + hz)
        return (keep * h + (1 - keep) * torch.tanh(xn + reset * hn),)


class PeepholeWithProjection(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.gates, self.project = nn.Linear(inputs + width // 2, 4 * width), nn.Linear(width, width // 2, bias=False)
        self.peepholes = nn.Parameter(0.1 * torch.randn(3, width))
        self.widths = width // 2, width

    def forward(self, x, state):
        h, c = state
        i, f, g, o = self.gates(torch.cat([x, h], 1)).chunk(4, 1)
        c = torch.sigmoid(f + self.peepholes[0] * c) * c + torch.sigmoid(i + self.peepholes[1] * c) * g.tanh()
        return self.project(torch.sigmoid(o + self.peepholes[2] * c) * c.tanh()), c


class SLSTM(nn.Module):
    """Exponential gates, with a normaliser n and a stabiliser m."""

    def __init__(self, inputs, width):
        super().__init__()
        self.from_input, self.from_state = nn.Linear(inputs, 4 * width), nn.Linear(width, 4 * width, bias=False)
        self.widths = (width,) * 4

    def forward(self, x, state):
        h, c, n, m = state
        i, f, z, o = (self.from_input(x) + self.from_state(h)).chunk(4, 1)
        kept = nn.functional.logsigmoid(f) + m
        m = torch.maximum(kept, i)
        i, f = torch.exp(i - m), torch.exp(kept - m)
        c, n = f * c + i * z.tanh(), f * n + i
        return o.sigmoid() * c / n, c, n, m


class MemoryAttention(nn.Module):
    def __init__(self, inputs, width, slots=32):
        super().__init__()
        self.keys, self.values = (nn.Parameter(torch.randn(slots, width)) for _ in range(2))
        self.query, self.update = nn.Linear(width, width), nn.Linear(inputs + 2 * width, 2 * width)
        self.widths = (width,)

    def forward(self, x, state):
        (h,) = state
        weights = torch.softmax(self.query(h) @ self.keys.T / h.size(1) ** 0.5, -1)
        keep, new = self.update(torch.cat([x, h, weights @ self.values], 1)).chunk(2, 1)
        return (torch.lerp(new.tanh(), h, keep.sigmoid()),)


CELLS = [LayerNormLSTM, GRU, PeepholeWithProjection, SLSTM, MemoryAttention]


class Loop(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def forward(self, sequence, state):
        outputs = []
        for x in sequence:
            state = self.cell(x, state)
            outputs.append(state[0])
        return torch.stack(outputs), state


def trainer(layer, sequence, state, target):
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.001)

    def step():
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(layer(sequence, state)[0], target)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def milliseconds(steps, seconds):
    """The median for each contender. They take turns, so that a change in the machine's load affects all alike."""
    times = {name: [] for name in steps}
    for _ in range(5):
        for name, step in steps.items():
            end = time.perf_counter() + seconds / 5
            while (start := time.perf_counter()) < end:
                step()
                times[name].append(1e3 * (time.perf_counter() - start))
    return {name: statistics.median(each) for name, each in times.items()}


def compare(kind, options):
    torch.manual_seed(0)
    torch.compiler.reset()
    cell = kind(options.width, options.width)
    sequence = torch.randn(options.steps, options.batch, options.width)
    state = tuple(torch.zeros(options.batch, n) for n in cell.widths)
    target = torch.randn(options.steps, options.batch, cell.widths[0])
    layers = {"loop": Loop(copy.deepcopy(cell)), "plait": plait.torch.Recurrence(copy.deepcopy(cell))}
    if options.compile:
        layers["compiled cell"] = Loop(torch.compile(copy.deepcopy(cell)))
    if options.unrolled:
        layers["compiled loop"] = torch.compile(Loop(copy.deepcopy(cell)))
    steps = {name: trainer(layer, sequence, state, target) for name, layer in layers.items()}
    losses = {name: [step() for _ in range(3)] for name, step in steps.items()}
    for name, found in losses.items():
        torch.testing.assert_close(found, losses["loop"], rtol=1e-3, atol=0, msg=f"{name} computes something else")
    times = milliseconds(steps, options.seconds)
    compiled = min((ms for name, ms in times.items() if name.startswith("compiled")), default=float("nan"))
    figures = times["loop"], compiled, times["plait"], times["loop"] / times["plait"], compiled / times["plait"]
    print(f"{kind.__name__:<24}" + "".join(f"{figure:>14.1f}" for figure in figures), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", nargs="+", choices=[kind.__name__ for kind in CELLS])
    for name, default in ("width", 128), ("batch", 16), ("steps", 100):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--seconds", type=float, default=2, help="for each contender")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--unrolled", action="store_true")
    options = parser.parse_args()
    headings = "loop, ms", "compile, ms", "Plait, ms", "over loop", "over compile"
    print(" " * 24 + "".join(f"{heading:>14}" for heading in headings))
    for kind in CELLS:
        if options.cells is None or kind.__name__ in options.cells:
            compare(kind, options)


if __name__ == "__main__":
    main()
