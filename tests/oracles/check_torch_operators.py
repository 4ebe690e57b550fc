"""Put PyTorch's operators in cells, on the samples of its OpInfo database, and compare values and gradients.

    PLAIT_BACKEND=reference python tests/oracles/check_torch_operators.py [--samples 2] [--min 0.9] [NAME...]

It fails if any result is wrong or any operator crashes, or if too few are right because the others are refused.
"""

import argparse
import gc
import logging
import re
import sys
import warnings
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from pytorch.opinfo import OPERATORS, verdicts

LEFT_OUT = {
    "random": "rand|normal( |$)|uniform|cauchy|^exponential|geometric|bernoulli|multinomial|dropout",
    "random within": "rrelu|lowrank|fractional",
    "undefined, or dependent on memory": "empty|resize|as_strided|^to$",
    "of a size that depends on the data": "combinations|unique|^nonzero$|argwhere|masked_select|bincount|lstsq|^item",
    "complex or sparse": "fft|sparse",
    "not for users": r"jiterator|^_[^_]|^native|torch\.|backward|triton|chunked",
    "unsafe in PyTorch itself on changed samples, whose pivots it does not check": "(^|[.])(lu|ldl)(_|$)",
}
WORST_FIRST = ["crashed", "wrong", "refused", "right"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only operators whose names hold one of these regular expressions")
    parser.add_argument("--samples", type=int, default=2, help="how many of each operator's samples to take")
    parser.add_argument("--min", type=float, default=0.9, help="the least share of the operators that must be right")
    args = parser.parse_args()
    logging.disable()
    warnings.simplefilter("ignore")
    gc.freeze()  # The database is large, and every collection would walk it.
    counts = Counter()
    for name in OPERATORS:
        if re.search("|".join(LEFT_OUT.values()), name) or not re.search("|".join(args.names), name):
            continue
        if not (found := verdicts(name, args.samples)):
            continue
        counts[min((outcome for outcome, _ in found), key=WORST_FIRST.index)] += 1
        for line in dict.fromkeys(f"{outcome:8}{name}: {x[:160]}" for outcome, details in found for x in details[:3]):
            print(line, flush=True)
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in reversed(WORST_FIRST)))
    return counts["wrong"] + counts["crashed"] > 0 or counts["right"] < max(args.min * counts.total(), 1)


if __name__ == "__main__":
    sys.exit(main())
