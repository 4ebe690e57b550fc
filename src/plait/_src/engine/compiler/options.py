"""The compiler's switches. No switch changes what a program means."""

from __future__ import annotations

import os
from dataclasses import dataclass

from plait._src.base.errors import ArgumentError

PASSES = {
    "simplify": "fold constants, cancel views, and compute broadcast values only once",
    "split-products": "split a product with a concatenation, so that its fixed part leaves the loop",
    "window-products": "take a narrow product of several frames before joining them",
    "hoist": "add the terms of a sum that do not depend on the state outside the loop",
    "thin-products": "turn products with one row or column into fused arithmetic",
    "merge-products": "join products that share their left operand",
    "native-indexing": "look up the rows that one-hot vectors would multiply, and keep Python out of loops",
    "stop-loops": "end a loop when none of its later frames will be kept",
    "recompute": "keep one large state in 32, and compute the others again for the gradient",
    "slices": "take each independent part of a state through all its steps in one kernel",
    "tiny-states": "run a loop with tiny states as arithmetic, with a sequence in each lane or, on a GPU, block",
    "parallel-time": "on the CPU, run the stretches of a few long sequences side by side, if the loop is linear",
    "wide-sums": "keep in float64 the sums of float32 that may be long",
    "epilogue": "add a bias or another product while a product's tile is in registers",
    "inline": "compute a value where it is used, again if that is cheaper than storing it",
    "widen-loops": "move arithmetic into the loop that feeds or needs it",
    "fuse": "run neighbouring statements in one kernel, row by row",
    "step-memory": "keep only a row or a few steps of a value that is soon consumed",
    "in-place": "write an update straight over its input",
    "sparse-updates": "update only the rows of a large table that a minibatch looks up, if the learner allows",
    "reuse-memory": "let values with separate lifetimes share memory",
    "keep-weights": "on the CPU, keep a packed copy of unchanging weights that multiply few rows",
    "resident-loops": "on a GPU, run a whole loop in one launch, with its weights in shared memory",
}


@dataclass(frozen=True)
class Options:
    """How to compile: without the `disabled` passes, and with `verify`, checking the result of each of the others."""

    disabled: frozenset[str] = frozenset()
    verify: bool = False
    threads: int | None = None
    """How many threads to use, unless PLAIT_THREADS says."""
    openmp: str | None = None
    """A loaded library whose OpenMP threads to run on, if it has any."""

    def __post_init__(self) -> None:
        if unknown := sorted(self.disabled - PASSES.keys()):
            raise ArgumentError(f"there is no pass named {unknown[0]!r}", hint=f"The passes are {', '.join(PASSES)}.")

    def runs(self, name: str) -> bool:
        assert name in PASSES, name
        return name not in self.disabled

    @staticmethod
    def from_environment() -> Options:
        """PLAIT_DISABLE names passes, or says `all`. PLAIT_VERIFY=1 checks the result of every pass."""
        names = os.environ.get("PLAIT_DISABLE", "").replace(",", " ").split()
        disabled = frozenset(PASSES if names == ["all"] else names)
        return Options(disabled, verify=os.environ.get("PLAIT_VERIFY") == "1")
