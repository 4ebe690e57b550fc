"""Time the cells of cell_workloads.py, forward and backward: plait.torch.Recurrence, a PyTorch loop, and JAX's scans.

JAX gets the best of a plain scan, one that recomputes each step, and for a linear cell a parallel one. Every output and
gradient must agree with the loop's. A second table has the memory that Plait takes beyond inputs, outputs and their
gradients, to within about 1 MiB, and its share of what all the states would take. Each measurement has its own process.
"""

import argparse
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import numpy as np
from cell_workloads import WORKLOADS
from measure import peak_mib

MIB = 2**20
GPU_SCALE = 4
COMMON_FUNCTIONS = "exp tanh einsum where maximum swapaxes argmax linalg"


def functions(library, **others):
    return SimpleNamespace(**{name: getattr(library, name) for name in COMMON_FUNCTIONS.split()}, **others)


def cotangent(cell):
    return np.random.default_rng(0).standard_normal((len(cell.inputs[0]), *cell.state[0].shape), np.float32)


def in_torch(cell, way, training=True, device="cpu"):
    """A function that returns the outputs, and in training the gradients, on all frames or on the first `steps`."""
    import torch

    import plait.torch

    m = functions(torch, sigmoid=torch.sigmoid, logsumexp=torch.logsumexp, detach=torch.detach)
    w, x = (
        [torch.tensor(a, device=device, requires_grad=training) for a in part] for part in (cell.weights, cell.inputs)
    )
    start = tuple(torch.tensor(a, device=device) for a in cell.state)
    seed = torch.tensor(cotangent(cell), device=device)

    def step(frame, state):
        return cell.step(m, w, frame, state)

    def loop(inputs, state):
        outputs = []
        for frame in zip(*inputs):
            state = step(frame, state)
            outputs.append(state[0])
        return torch.stack(outputs), state

    layer = plait.torch.Recurrence(step) if way == "plait" else loop

    def run(steps=None):
        inputs = tuple(a[:steps] for a in x)
        outputs = layer(inputs, start)[0]
        gradients = torch.autograd.grad(outputs, [*w, *inputs], seed[:steps]) if training else ()
        if device == "cuda":
            torch.cuda.synchronize()
        return outputs.detach(), *gradients

    return run


def in_jax(cell, way, device):
    import jax

    m = functions(jax.numpy, sigmoid=jax.nn.sigmoid, logsumexp=jax.nn.logsumexp, detach=jax.lax.stop_gradient)
    start, *arguments = jax.device_put((cell.state, cell.weights, cell.inputs, cotangent(cell)), jax.devices(device)[0])

    def scan(w, x):
        def body(state, frame):
            state = cell.step(m, w, frame, state)
            return state, state[0]

        return jax.lax.scan(jax.checkpoint(body) if way == "jax recomputing" else body, start, x)[1]

    def parallel(w, x):
        a, b, read = cell.linear(m, w, x)
        return read(jax.lax.associative_scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), (a, b))[1])

    @jax.jit
    def both_passes(w, x, seed):
        outputs, pull_back = jax.vjp(parallel if way == "jax parallel" else scan, w, x)
        of_weights, of_inputs = pull_back(seed)
        return outputs, *of_weights, *of_inputs

    return lambda: jax.block_until_ready(both_passes(*arguments))


def milliseconds(run, seconds):
    times = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def workload(name, device):
    return WORKLOADS[name](GPU_SCALE if device == "cuda" else 1)


def timed(name, way, seconds, device):
    """The median time, and the results."""
    run = (in_jax if way.startswith("jax") else in_torch)(workload(name, device), way, device=device)
    results = [np.array(each.numpy(force=True) if hasattr(each, "numpy") else each) for each in run()]
    return milliseconds(run, seconds), results


def growth_at_ten_times_the_length(name, seconds, device):
    """The two lengths take turns, since a shared machine's speed drifts."""
    cell = workload(name, device)
    longer = cell._replace(inputs=[np.concatenate([a] * 10) for a in cell.inputs])
    short, long = in_torch(cell, "plait", device=device), in_torch(longer, "plait", device=device)
    short()
    long()
    return statistics.median(milliseconds(long, seconds / 5) / milliseconds(short, seconds / 5) for _ in range(5))


def extra_mib(name, training):
    run = in_torch(WORKLOADS[name](), "plait", training)
    run(steps=8)
    # Compiling left a peak that would hide the call's. Ballast fills the process up to it.
    ballast, earlier_peak = [], peak_mib()
    while peak_mib() <= earlier_peak + 1:
        ballast.append(np.ones(MIB // 16, np.uint8))
    before = peak_mib()
    results = run()
    return max(peak_mib() - before - sum(each.nbytes for each in results) / MIB, 0)


def alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def compare_times(name, seconds, device):
    tolerance = 2e-2 if device == "cuda" else 2e-3
    ways = ["loop", "plait", "jax scan", "jax recomputing", *(["jax parallel"] if WORKLOADS[name]().linear else [])]
    times, results = {}, {}
    for way in ways:
        times[way], results[way] = alone(timed, name, way, seconds, device)
        for found, wanted in zip(results[way], results["loop"], strict=True):
            if not np.linalg.norm(found - wanted) <= tolerance * np.linalg.norm(wanted):
                raise SystemExit(f"{name}: {way} computes something else than the loop")
    loop, ours = times.pop("loop"), times.pop("plait")
    jax, growth = min(times.values()), alone(growth_at_ten_times_the_length, name, seconds, device)
    return [f"{figure:.1f}" for figure in (loop, jax, ours, min(loop, jax) / ours, growth)]


def compare_memory(name):
    cell = WORKLOADS[name]()
    states = len(cell.inputs[0]) * sum(each.nbytes for each in cell.state) / MIB
    extras = [alone(extra_mib, name, training) for training in (True, False)]
    return [f"{states:.1f}", *(f"{extra:.1f} ({extra / states:.0%})" for extra in extras)]


def print_table(headings, names, row):
    print(f"| Cell | {' | '.join(headings)} |\n|---{'|--:' * len(headings)}|", flush=True)
    for name in names:
        print(f"| {name} | {' | '.join(row(name))} |", flush=True)
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--tables", nargs="+", choices=["time", "memory"], default=["time", "memory"])
    parser.add_argument("--seconds", type=float, default=1, help="for each contender")
    parser.add_argument(
        "--device", choices=["cpu", "gpu"], default="cpu", help="for the times; a GPU gets larger sizes"
    )
    options = parser.parse_args()
    device = "cuda" if options.device == "gpu" else "cpu"
    if "time" in options.tables:
        headings = "PyTorch loop, ms", "JAX, ms", "Plait, ms", "Speed-up", "Time at 10 times the length"
        print_table(headings, options.cells, lambda name: compare_times(name, options.seconds, device))
    if "memory" in options.tables:
        print_table(("All states, MiB", "Training, MiB", "Without gradients, MiB"), options.cells, compare_memory)


if __name__ == "__main__":
    main()
