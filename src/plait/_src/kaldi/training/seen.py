"""What a component has recorded in a minibatch, as it reads it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from plait._src.kaldi.components import Component, Updatable
from plait._src.kaldi.components.affine import Tdnn
from plait._src.kaldi.components.base import Kept, Sum
from plait._src.kaldi.components.joined import Joined
from plait._src.kaldi.components.natural_gradient import Preconditioner
from plait._src.kaldi.tokens import Array
from plait._src.kaldi.training.passes import Shown
from plait._src.kaldi.wiring import Plan


class Times(NamedTuple):
    first: float = -math.inf
    last: float = math.inf


@dataclass(frozen=True)
class SeenInMinibatch:
    """Only rows whose times lie within `times` are reported."""

    plan: Plan
    shown: list[Shown]
    component: Component
    times: Times
    preconditioners: dict[tuple[Component, str], Preconditioner]
    is_step_back: bool

    def _own(self, key: str, kept: Kept) -> list[Shown]:
        return [x for x in self.shown if x.component is self.component and x.key == key and x.kept is kept]

    def _reported(self, step: str) -> Array:
        used = self.plan.used_rows(step)
        # Kaldi drops the rows outside the limits only for components that read a single frame.
        if self.times == Times() or isinstance(self.component, Tdnn) or not self.component.taps:
            return used
        times = self.plan.indexes(step)[used, 1]
        return used[(self.times.first <= times) & (times <= self.times.last)]

    def joined(self, key: str, kept: Kept) -> list[Joined]:
        return [x.rows.only(self._reported(x.step)) for x in self._own(key, kept)]

    def values(self, key: str) -> list[Array]:
        return [rows.dense() for rows in self.joined(key, Kept.VALUES)]

    def derivatives(self, key: str) -> list[Array]:
        return [rows.dense() for rows in self.joined(key, Kept.DERIVATIVES)]

    def sums(self, key: str, kept: Kept = Kept.SUM) -> list[Sum]:
        found = self._own(key, kept)
        return [Sum(x.rows.dense()[0].astype(np.float64), len(self.plan.used_rows(x.step))) for x in found]

    def within(self, part: Component) -> SeenInMinibatch:
        return replace(self, component=part)

    def preconditioner(self, key: str, rank: int, period: int = 4, **settings: float) -> Preconditioner:
        found = self.preconditioners.setdefault((self.component, key), Preconditioner(rank, period, **settings))
        found.frozen = self.is_step_back and isinstance(self.component, Updatable) and self.component.pauses_estimates
        return found
