"""Time a training step of examples/cdssm.py beside the same model, with dense input, on the real CNTK.

    python benchmarks/cdssm.py COMMAND...

COMMAND starts a Python that has CNTK 2.7. Both sides train on the same minibatches of 64 pairs from WordNet.
CNTK's side is given its data ready converted, and uses plain SGD, which costs less than the example's learner.
"""

import argparse
import runpy
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import scipy.sparse

HERE = Path(__file__).resolve().parent
BATCH, WARM_UP, CNTK_STEPS, PLAIT_STEPS = 64, 2, 3, 20


def time_cntk(command, words, definitions):
    with tempfile.TemporaryDirectory() as folder:
        paths = [str(Path(folder, name)) for name in ("words.npz", "definitions.npz")]
        for path, rows in zip(paths, (words, definitions), strict=True):
            scipy.sparse.save_npz(path, rows[: BATCH * (WARM_UP + CNTK_STEPS)])
        peer = [*command, str(HERE / "cdssm_on_cntk.py"), *paths, str(BATCH)]
        return [float(line) for line in subprocess.check_output(peer, text=True).split()]


def time_plait(matcher, words, definitions):
    seconds = []
    for first in range(0, BATCH * (WARM_UP + PLAIT_STEPS), BATCH):
        minibatch, start = (words[first : first + BATCH], definitions[first : first + BATCH]), time.perf_counter()
        matcher.train(*minibatch)
        seconds.append(time.perf_counter() - start)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"), help="the folder with data.noun")
    parser.add_argument("command", nargs="+", help="starts a Python that has CNTK")
    arguments = parser.parse_args()
    example = runpy.run_path(str(HERE.parent / "examples" / "cdssm.py"))
    pairs = example["read_pairs"](arguments.wordnet)[::50]
    data = [example["encode"](texts, example["TRIGRAMS"]) for texts in zip(*pairs, strict=True)]
    theirs = statistics.median(time_cntk(arguments.command, *data)[WARM_UP:])
    ours = statistics.median(time_plait(example["Matcher"](), *data)[WARM_UP:])
    print(f"CNTK, dense    {1000 * theirs:7.0f} ms")
    print(f"Plait, sparse  {1000 * ours:7.0f} ms, {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    main()
