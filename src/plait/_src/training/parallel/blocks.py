"""Model averaging and block momentum: each worker trains alone for a block of samples, and then they merge.

See Chen and Huo, "Scalable training of deep learning machines by incremental block training with intra-block parallel
optimization and blockwise model-update filtering", 2016.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src.base.memos import cached_property
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.workers import Workers
from plait._src.model.graph.facts import store_of
from plait._src.model.graph.stored import Parameter
from plait._src.training.learner import Learner
from plait._src.training.parallel.buffers import Buffers, restored_arrays, saved_arrays

_WITHHELD_KEY = "plait_withheld_changes"


@dataclass(frozen=True)
class BlockMomentum:
    time_constant: float
    looks_ahead: bool
    resets_learner: bool
    rate: float

    def filter(self, change: Array, withheld: Array, samples: int) -> None:
        """Turn the sum of the workers' changes into the model's step, in place.

        For equal blocks this is `d = m d + (1 - m) change`, with a step of `d`, or with Nesterov's look ahead of
        `m d + (1 - m) change`. It is written in terms of what has not yet been applied, because then a block that is
        cut short releases only its share, where `d` would be repeated whole.
        """
        momentum = math.exp(-samples / self.time_constant) if self.time_constant else 0.0
        change *= self.rate
        kept = momentum * withheld + momentum ** (1 + self.looks_ahead) * change
        change += withheld - kept
        withheld[...] = kept


class Blocks:
    """Without `momentum`, a merge takes the mean of the models, each weighted by the samples that it has seen."""

    def __init__(self, learner: Learner, size: int, momentum: BlockMomentum | None, workers: Workers) -> None:
        self._learner, self._size, self._momentum, self._workers = learner, size, momentum, workers
        self._withheld: dict[Parameter, Array] = {}
        self.samples = self._own_samples = 0

    @cached_property
    def _starts(self) -> Buffers:
        return Buffers(self._learner._parameters)

    @cached_property
    def _changes(self) -> Buffers:
        return Buffers(self._learner._parameters)

    def begin_minibatch(self) -> None:
        if not self.samples:
            for parameter, start in self._starts.views.items():
                start[...] = store_of(parameter).read()

    def count(self, own_samples: int, samples: int) -> bool:
        """Whether the block is full."""
        self._own_samples, self.samples = self._own_samples + own_samples, self.samples + samples
        return self.samples >= self._size

    def merge(self) -> None:
        for parameter, change in self._changes.views.items():
            np.subtract(store_of(parameter).read(), self._starts.views[parameter], out=change)
            if self._momentum is None:
                change *= self._own_samples / max(self.samples, 1)
        self._workers.add_up(self._changes.flat)
        for parameter, change in self._changes.views.items():
            if self._momentum is not None:
                if parameter not in self._withheld:
                    self._withheld[parameter] = np.zeros_like(change)
                self._momentum.filter(change, self._withheld[parameter], self.samples)
            with store_of(parameter).editing() as array:
                np.add(self._starts.views[parameter], change, out=array)
        if self._momentum is not None and self._momentum.resets_learner:
            self._learner._reset_state()
        self.samples = self._own_samples = 0

    def saved_state(self) -> dict[str, Any]:
        return {_WITHHELD_KEY: saved_arrays(self._withheld, self._learner._parameters)} if self._withheld else {}

    def prepare_restore(self, saved: Mapping[str, Any]) -> Callable[[], None]:
        withheld = restored_arrays(saved.get(_WITHHELD_KEY, ()), self._learner._parameters)

        def restore() -> None:
            self._withheld, self.samples, self._own_samples = withheld, 0, 0

        return restore
