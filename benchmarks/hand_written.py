"""Time two recurrences on a GPU, forward and backward, beside kernels that were written by hand for them.

The peers work in lower precision, or compute less, as their rows say. A peer that refuses to run gives its reason.
"""

import argparse

import torch
from cell_workloads import WORKLOADS
from cells import GPU_SCALE, in_torch, milliseconds

import plait.torch


def report(name, prepare):
    try:
        run = prepare()
        for _ in range(3):
            run()
    except (ImportError, RuntimeError) as error:
        print(f"{name:58}{error}", flush=True)
        return
    print(f"{name:58}{milliseconds(lambda: (run(), torch.cuda.synchronize()), 0.5):8.2f} ms", flush=True)


def both_passes(layer, inputs, weights=()):
    inputs = [x.detach().requires_grad_() for x in inputs]
    seed = torch.randn_like(layer(*inputs)[0])
    return lambda: torch.autograd.grad(layer(*inputs)[0], [*inputs, *weights], seed)


def lstm(width=768, batch=16, steps=1024):
    x = torch.randn(steps, batch, width, device="cuda")

    def cudnn(dtype):
        layer = torch.nn.LSTM(width, width, device="cuda", dtype=dtype)
        return both_passes(layer, [x.to(dtype)], list(layer.parameters()))

    cell = torch.nn.LSTMCell(width, width, device="cuda")
    report("lstm: Plait, TF32", lambda: both_passes(plait.torch.Recurrence(cell), [x], list(cell.parameters())))
    report("lstm: cuDNN, TF32", lambda: cudnn(torch.float32))
    report("lstm: cuDNN, float16", lambda: cudnn(torch.float16))


def delta_rule():
    cell = WORKLOADS["delta-rule"](GPU_SCALE)
    q, k, v, decay, beta = (torch.tensor(x, device="cuda").transpose(0, 1).contiguous() for x in cell.inputs)

    def fla(name, dtype, *gates):
        import fla.ops

        inputs = [q.to(dtype), k.to(dtype), v.to(dtype), *gates, beta.to(dtype)]
        return both_passes(lambda *given: getattr(fla.ops, name)(*given, scale=1.0), inputs)

    report("delta-rule: Plait, float32", lambda: in_torch(cell, "plait", device="cuda"))
    report("delta-rule: fla, recurrent, no decay, float32", lambda: fla("fused_recurrent_delta_rule", torch.float32))
    report("delta-rule: fla, in chunks, no decay, bfloat16", lambda: fla("chunk_delta_rule", torch.bfloat16))
    report("delta-rule: fla, in chunks, bfloat16", lambda: fla("chunk_gated_delta_rule", torch.bfloat16, decay.log()))


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    lstm()
    delta_rule()
