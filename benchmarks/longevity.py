"""Build, compile, run and drop many distinct small models in one process, and print its memory along the way.

It reads /proc, so it needs Linux. Nothing calls the collector: the figures are those that a user's program would have.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import plait as P
from plait._src.engine.backends.cpu import jit


def ones(*shape):
    return np.ones(shape, np.float32)


def dense(inputs, width):
    x = P.input_variable(inputs, name=f"x{inputs}_{width}")
    return x, P.layers.Dense(width, P.tanh)(x)


def recurrent(inputs, width):
    x = P.sequence.input_variable(inputs, sequence_axis=P.Axis(f"time{inputs}_{width}"))
    return x, P.layers.Recurrence(P.layers.GRU(width))(x)


def train(x, model, data):
    trainer = P.Trainer(model, P.reduce_sum(P.square(model)), P.adam(model.parameters, 0.01))
    for _ in range(3):
        trainer.train_minibatch({x: data})


def trainer(inputs, width):
    train(*dense(inputs, width), ones(3, inputs))


def recurrence(inputs, width):
    train(*recurrent(inputs, width), [ones(5, inputs), ones(2, inputs)])


def evaluation(inputs, width):
    x, model = dense(inputs, width)
    for _ in range(6):
        model.eval({x: ones(3, inputs)})


def grad(inputs, width):
    P.grad(lambda w: np.sum(np.tanh(w * w).sum(0) ** 2))(ones(inputs, width))


def minimize(inputs, width):
    P.minimize(lambda w: np.sum((w - 2).sum(0) ** 2), ones(inputs, width))


def stream(inputs, width):
    x, model = recurrent(inputs, width)
    live = P.Stream(model)
    for _ in range(6):
        live.feed({x: ones(2, inputs)})


def load_model(inputs, width):
    with tempfile.TemporaryDirectory() as folder:
        dense(inputs, width)[1].save(path := f"{folder}/model")
        P.load_model(path).eval(ones(3, inputs))


def torch_cell(inputs, width):
    import torch

    import plait.torch

    layer = plait.torch.Recurrence(torch.nn.RNNCell(inputs, width))
    layer(torch.ones(5, 2, inputs), torch.zeros(2, width))[0].sum().backward()


KINDS = {
    kind.__name__: kind for kind in (trainer, recurrence, evaluation, grad, minimize, stream, load_model, torch_cell)
}


def report(models, began):
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
    mappings = len(Path("/proc/self/maps").read_text().splitlines())
    kernels, seconds = jit.statistics.total(), time.process_time() - began
    print(f"{models:7}{kernels:9}{resident:9.1f}{mappings:10}{sys.getallocatedblocks():15}{seconds:9.0f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"of {', '.join(KINDS)}, in turn; default: trainer")
    parser.add_argument("--models", type=int, default=10_000)
    parser.add_argument("--no-cache", action="store_true", help="store no kernels; otherwise a new folder is used")
    arguments = parser.parse_args()
    kinds = [KINDS[name] for name in arguments.kinds or ["trainer"]]
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(PLAIT_BACKEND="cpu", PLAIT_CACHE=folder, PLAIT_CACHE_SIZE="0" if arguments.no_cache else "")
        print(" models  kernels      MiB  mappings  Python blocks  seconds")
        began = time.process_time()
        for number in range(arguments.models):
            # No pair of sizes recurs, and each range of models has the same mix of small and large ones.
            kinds[number % len(kinds)](2 + number % 101, 2 + number % 103)
            if (number + 1) % max(arguments.models // 20, 1) == 0:
                report(number + 1, began)


if __name__ == "__main__":
    main()
