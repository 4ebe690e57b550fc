"""Time Plait away from the easy case: awkward sizes, narrower vectors, a busy core, and one sample at a time.

It also compares how far memory grows after the import, in Plait and in PyTorch. Run it on an idle machine.
"""

import argparse
import json
import statistics
import subprocess
import sys
import timeit

from training import ENVIRONMENT, HERE
from workloads import LSTM, NORMALIZED_GRU, flops, perceptron, tagger
from workloads import WORKLOADS as STANDARD

WORKLOADS = STANDARD | {
    "awkward lstm": lambda: tagger(LSTM, 39, 325, 1, 23, (20, 100)),
    "round lstm": lambda: tagger(LSTM, 40, 320, 1, 24, (20, 100)),
    "awkward custom-cell": lambda: tagger(NORMALIZED_GRU, 39, 325, 1, 23, (20, 100)),
    "round custom-cell": lambda: tagger(NORMALIZED_GRU, 40, 320, 1, 24, (20, 100)),
    "awkward perceptron": lambda: perceptron((39, 325, 325, 10), 23),
    "round perceptron": lambda: perceptron((40, 320, 320, 10), 24),
}


def measure(name, module="on_cntk", variant="", seconds=1, **settings):
    command = [sys.executable, HERE / "measure.py", module, variant, "cpu", str(seconds), __file__, name]
    return json.loads(subprocess.check_output(command, env=ENVIRONMENT | settings).splitlines()[-1])


def sizes():
    for kind in ("lstm", "custom-cell", "perceptron"):
        awkward, even = (flops(WORKLOADS[x]()) / measure(x)["ms"] / 1e6 for x in (f"awkward {kind}", f"round {kind}"))
        print(f"{kind:12} {awkward:4.0f} GFLOP/s at awkward sizes, {even:4.0f} at round ones: {awkward / even:.0%}")


def surroundings():
    has_avx2 = not subprocess.run(
        [sys.executable, "-c", "from plait._src.engine.backends.cpu.target import host_target; host_target()"],
        env=ENVIRONMENT | {"PLAIT_CPU": "avx2"},
        capture_output=True,
    ).returncode
    for name in STANDARD:
        idle = measure(name)["ms"]
        narrow = f"{measure(name, PLAIT_CPU='avx2')['ms'] / idle:.2f}" if has_avx2 else "unknown"
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                busy = measure(name)["ms"]
            finally:
                other.kill()
        print(f"{name:12} {idle:8.3f} ms; times that with AVX2 alone {narrow}, with one core busy {busy / idle:.2f}")


def memory():
    for name, make in STANDARD.items():
        work = make()
        variants = ["padded", "packed"][: 1 + (work.kind == "tagger" and work.cell.step.__name__ == "lstm_step")]
        theirs = min(measure(name, "on_torch", variant, seconds=0)["grown"] for variant in variants)
        print(
            f"{name:12} memory grows by {measure(name, seconds=0)['grown']:4.0f} MiB, and in PyTorch by {theirs:4.0f}"
        )


def inference():
    import numpy as np

    import plait as P

    model = P.layers.Sequential([P.layers.Dense(1024, activation=P.relu) for _ in range(3)])(P.input_variable(1024))
    weights = [x.value for x in model.parameters if len(x.shape) == 2]
    batches = [np.ones((rows, 1024), "f") for rows in (1, 8, 32)]
    # Plait comes first, since NumPy's threads spin for a while after each product.
    ours, theirs = (
        [statistics.median(timeit.repeat(lambda x=x, run=run: run(x), number=1, repeat=300)) * 1e3 for x in batches]
        for run in (model.eval, lambda x: x @ weights[0] @ weights[1] @ weights[2])
    )
    for x, our_time, their_time in zip(batches, ours, theirs, strict=True):
        print(
            f"three layers of 1024 on {len(x):2} samples: {our_time:.2f} ms; NumPy's products alone {their_time:.2f} ms"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sizes, surroundings, memory, inference)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; default: all")
    for name in parser.parse_args().parts or parts:
        parts[name]()
