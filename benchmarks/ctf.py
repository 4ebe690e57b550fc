"""Time Plait's reader for the CNTK text format beside CNTK's own, on the same files.

    python benchmarks/ctf.py --cntk "PYTHON_WITH_CNTK"

Each measurement is a new process that opens a file and takes one sweep of minibatches from it. Importing the
toolkit is not timed; everything after that is. The two readers' counts of samples and sequences must agree.
The part that measures also runs on CNTK's Python 3.6.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

MINIBATCH_SIZE, DISTINCT_SEQUENCES = 256, 2000


def pixels(rng):
    return ["|x " + " ".join(map(str, rng.randint(256, size=784) * (rng.rand(784) < 0.2))) + one_hot("y", rng, 10)]


def speech(rng):
    frames = rng.randn(rng.randint(5, 50), 40)
    return ["|x " + " ".join(f"{value:.6f}" for value in frame) + one_hot("y", rng, 132) for frame in frames]


def words(rng):
    return [one_hot("x", rng, 50000).strip() + one_hot("y", rng, 50000) for _ in range(rng.randint(3, 30))]


def bags(rng):
    pairs = (f"{index}:{rng.rand():.4f}" for index in np.unique(rng.randint(50000, size=60)))
    return ["|x " + " ".join(pairs) + one_hot("y", rng, 20)]


def one_hot(field, rng, classes):
    return f" |{field} {rng.randint(classes)}:1"


# The lines of one sequence, the size of x, whether x is sparse, and the size of y.
WORKLOADS = {
    "dense pixels": (pixels, 784, False, 10),
    "dense sequences": (speech, 40, False, 132),
    "sparse sequences": (words, 50000, True, 50000),
    "sparse bags": (bags, 50000, True, 20),
}


def write(path, make_lines, megabytes):
    rng = np.random.RandomState(0)
    sequences, number = [make_lines(rng) for _ in range(DISTINCT_SEQUENCES)], 0
    with open(path, "w") as file:
        while file.tell() < megabytes * 1e6:
            for lines in sequences:
                file.writelines(f"{number} {line}\n" for line in lines)
                number += 1


def measure(toolkit, workload, path, order):
    io = __import__(toolkit).io
    __import__("scipy.sparse")  # CNTK's import includes it.
    _, width, is_sparse, classes = WORKLOADS[workload]
    wall, processor = time.perf_counter(), time.process_time()
    streams = io.StreamDefs(x=io.StreamDef("x", width, is_sparse), y=io.StreamDef("y", classes, True))
    source = io.MinibatchSource(io.CTFDeserializer(path, streams), max_sweeps=1, randomize=order == "shuffled")
    stream, samples, sequences = source.streams.x, 0, 0
    for minibatch in iter(lambda: source.next_minibatch(MINIBATCH_SIZE), {}):
        samples, sequences = samples + minibatch[stream].num_samples, sequences + minibatch[stream].num_sequences
    print(json.dumps([time.perf_counter() - wall, time.process_time() - processor, samples, sequences]))


def run(python, *arguments):
    command = [*python, __file__, "--measure", *arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)  # noqa: UP022
    if result.returncode:
        sys.exit(result.stderr.decode(errors="replace"))
    return json.loads(result.stdout.splitlines()[-1])


def compare(pythons, workload, path, order, repeats):
    runs = np.array([[run(pythons[name], name, workload, path, order) for name in pythons] for _ in range(repeats)])
    if (runs[..., 2:] != runs[0, 0, 2:]).any():
        sys.exit(f"{workload}: the readers gave different counts of samples and sequences: {runs[0, :, 2:].tolist()}")
    (wall, processor), (their_wall, their_processor) = np.median(runs[..., :2], 0)
    cells = [f"{wall:.2f}", f"{their_wall:.2f}", f"{their_wall / wall:.1f}", f"{their_processor / processor:.1f}"]
    print(f"| {workload} | {order} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cntk", help="the command that starts a Python with the real CNTK")
    parser.add_argument("--megabytes", type=float, default=100, help="the size of each file")
    parser.add_argument("--repeats", type=int, default=3, help="the median of this many runs is shown")
    parser.add_argument("--measure", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(*options.measure)
    if not options.cntk:
        parser.error("--cntk is required")
    pythons = {"plait": [sys.executable], "cntk": shlex.split(options.cntk)}
    print("| File | Order | Plait, s | CNTK, s | Speed-up | In processor time |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "data.ctf"))
        for workload, (make_lines, *_) in WORKLOADS.items():
            write(path, make_lines, options.megabytes)
            for order in ("in order", "shuffled"):
                compare(pythons, workload, path, order, options.repeats)


if __name__ == "__main__":
    main()
