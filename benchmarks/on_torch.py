"""The workloads in PyTorch.

The variants `padded` and `packed` use the fused nn.LSTM where it applies; `compiled` uses torch.compile on the step.
"""

from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from workloads import LSTM, pad

OPS = SimpleNamespace(
    matmul=torch.matmul,
    sigmoid=torch.sigmoid,
    tanh=torch.tanh,
    sqrt=torch.sqrt,
    mean=lambda a: a.mean(-1, keepdim=True),
    split=lambda a, parts: a.chunk(parts, -1),
)


class Model(torch.nn.Module):
    def __init__(self, work, variant):
        super().__init__()
        self.cell, self.packed = work.cell, variant == "packed"
        self.w = torch.nn.ParameterDict({k: torch.tensor(v) for k, v in work.weights.items()})
        self.fused = torch.nn.ModuleDict()
        if work.cell is LSTM:
            for name in [k[1:] for k in work.weights if k[0] == "r"][: 1 if work.kind == "attention" else None]:
                self.fused[name] = self._fuse(name)
        wrap = torch.compile if variant == "compiled" else lambda f: f
        self.plain_step, self.attending_step = wrap(self._plain_step), wrap(self._attending_step)
        self.forward = getattr(self, work.kind) if work.cell else wrap(getattr(self, work.kind))

    def _fuse(self, name):
        w, r, b = (self.w[k + name].detach() for k in "wrb")
        lstm = torch.nn.LSTM(len(w), len(r))
        lstm.load_state_dict({"weight_ih_l0": w.T, "weight_hh_l0": r.T, "bias_ih_l0": b, "bias_hh_l0": 0 * b})
        lstm.bias_hh_l0.requires_grad_(False)
        return lstm

    def _plain_step(self, z, r, state):
        return self.cell.step(OPS, z, r, *state)

    def _attending_step(self, z, r, state, keys, values, penalty):
        scores = torch.tanh(keys + state[0] @ self.w["query"]) @ self.w["score"] + penalty
        return self.cell.step(OPS, z + (scores.softmax(0) * values).sum(0) @ self.w["context"], r, *state)

    def recur(self, name, x, lengths, *memory):
        if name in self.fused and self.packed:
            return pad_packed_sequence(self.fused[name](pack_padded_sequence(x, lengths, enforce_sorted=False))[0])[0]
        if name in self.fused:
            return self.fused[name](x)[0]
        r, step, hs = self.w["r" + name], self.attending_step if memory else self.plain_step, []
        state = tuple(x.new_zeros(x.shape[1], len(r)) for _ in range(self.cell.states))
        for z in F.linear(x, self.w["w" + name].T, self.w["b" + name]).unbind():
            state = step(z, r, state, *memory)
            hs.append(state[0])
        return torch.stack(hs)

    def tagger(self, x, y):
        h, _, lengths = x
        for n in range(len(self.w) // 3):
            h = self.recur(str(n), h, lengths)
        return -((h @ self.w["out"]).log_softmax(-1) * y[0]).sum()

    def attention(self, source, target, y):
        values = self.recur("0", source[0], source[2])
        h = self.recur("1", target[0], target[2], values @ self.w["key"], values, (source[1] - 1) * 1e4)
        return -((h @ self.w["out"]).log_softmax(-1) * y[0]).sum()

    def convolution(self, x, y):
        for name in sorted(self.w):
            x = F.conv2d(x, self.w[name], padding=1).relu()
        return F.mse_loss(x, y, reduction="sum")

    def perceptron(self, x, y):
        x = x @ self.w["w0"]
        for name in sorted(self.w)[1:]:
            x = x.tanh() @ self.w[name]
        return F.cross_entropy(x, y, reduction="sum")


def prepare(work, device, variant):
    device = "cuda" if device == "gpu" else "cpu"
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True

    def place(data):
        if isinstance(data, list):
            return (*(torch.tensor(a, device=device) for a in pad(data)), torch.tensor([len(s) for s in data]))
        tensor = torch.tensor(data, device=device)
        return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor

    model = Model(work, variant).to(device)
    optimizer = torch.optim.SGD(model.parameters(), work.rate)

    def load(batch):
        feed = [place(data) for data in batch]
        samples = sum(map(len, batch[-1])) if work.cell else len(batch[-1])

        def step():
            optimizer.zero_grad()
            loss = model(*feed)
            loss.backward()
            optimizer.step()
            return loss.item() / samples

        return step

    return load
