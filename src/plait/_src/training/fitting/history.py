"""The record of a call to `fit`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from plait._src.base.errors import DataError, UnsupportedError
from plait._src.base.messages import how_to_install
from plait._src.model.graph.function import Function

SERIES = ("loss", "metric", "validation_loss", "validation_metric")


@dataclass(init=False)
class History:
    """Averages for each sample, one for each epoch. A series that was not measured is empty.

    The losses leave out the penalties. `model` is the trained model, applied to inputs.
    """

    model: Function = field(repr=False)
    loss: list[float]
    metric: list[float]
    validation_loss: list[float]
    validation_metric: list[float]

    def __init__(
        self,
        model: Function,
        loss: Iterable[float] = (),
        metric: Iterable[float] = (),
        validation_loss: Iterable[float] = (),
        validation_metric: Iterable[float] = (),
    ) -> None:
        self.model = model
        self.loss, self.metric = list(loss), list(metric)
        self.validation_loss, self.validation_metric = list(validation_loss), list(validation_metric)

    @property
    def best_epoch(self) -> int:
        """The index of the lowest validation loss, or without validation of the lowest loss."""
        losses = self.validation_loss or self.loss
        if not losses:
            raise DataError("this history has no epoch yet")
        return min(range(len(losses)), key=lambda epoch: (math.isnan(losses[epoch]), losses[epoch]))

    def plot(self, axes: Any = None) -> Any:
        """Draw the series against the epoch, and return the axes. This needs matplotlib, from the `plots` extra."""
        try:
            import matplotlib.pyplot as plt
        except ModuleNotFoundError as error:
            raise UnsupportedError("History.plot needs matplotlib", hint=how_to_install("plots")) from error

        axes = axes or plt.subplots()[1]
        for name in SERIES:
            if values := getattr(self, name):
                axes.plot(range(1, len(values) + 1), values, marker=".", label=name.replace("_", " "))
        axes.set_xlabel("epoch")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend()
        return axes
