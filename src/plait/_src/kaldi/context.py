"""Measuring how many frames a network needs on each side of an output."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import takewhile

import numpy as np

from plait._src.base.errors import GraphError, UnsupportedError
from plait._src.engine.ir.types import Array
from plait._src.kaldi.computability import Computability
from plait._src.kaldi.descriptors import Indexes, Name
from plait._src.kaldi.spans import IVECTOR
from plait._src.kaldi.steps import Step, groups_for

LARGEST_MODULUS = 1000
_WINDOWS = (40, 80, 160, 320, 640, 5120)
"""Kaldi tries all but the last."""
_SHIFTS_AT_ONCE = 32
"""This bounds the memory, and a window that is too short is given up early."""


def _frames(shifts: range, first: int, count: int) -> Array:
    """Sequence n has `count` frames from time `n + first`."""
    n, t = np.array(shifts).repeat(count), np.tile(np.arange(count), len(shifts))
    return np.stack([n, n + first + t, 0 * n], 1)


def measure_context(steps: Mapping[str, Step], output: str, modulus: int) -> tuple[int, int]:
    """Supply a window of frames at each shift up to the modulus, and see how many outputs at its ends are missing."""
    if modulus > LARGEST_MODULUS:
        raise UnsupportedError(f"the network repeats only every {modulus} frames, and the limit is {LARGEST_MODULUS}")
    groups = groups_for(steps, [output])

    def context_at(shifts: range, window: int) -> tuple[int, int] | None:
        frames = _frames(shifts, 0, window)
        inputs = {name: frames for name, step in steps.items() if step.is_input}
        inputs[IVECTOR] = _frames(shifts, -modulus, window + modulus)
        known = Computability(groups, inputs, frames).of(Name(output), Indexes(*frames.T)).reshape(-1, window)
        if not known.any(1).all():
            return None
        left = known.argmax(1)
        missing = np.append(~known & (np.arange(window) > left[:, None]), np.ones((len(shifts), 1), bool), 1)
        return int(left.max()), int(window - missing.argmax(1).min())

    parts = [range(modulus + 1)[first : first + _SHIFTS_AT_ONCE] for first in range(0, modulus + 1, _SHIFTS_AT_ONCE)]
    for window in _WINDOWS:
        found = [x for x in takewhile(bool, (context_at(shifts, window) for shifts in parts)) if x]
        if len(found) == len(parts):
            return max(left for left, _ in found), max(right for _, right in found)
    raise GraphError(
        f"the output {output!r} is not computable even from {_WINDOWS[-1]} frames",
        hint="A recurrence must read its own past through IfDefined or Failover.",
    )
