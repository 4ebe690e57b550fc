"""The record of a call to `fit`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from plait._src.base.errors import DataError, UnsupportedError
from plait._src.base.messages import how_to_install
from plait._src.model.graph.function import Function

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SERIES = ("loss", "metric", "validation_loss", "validation_metric")


@dataclass(init=False)
class History:
    """What `fit` returns: lists with an average for each epoch, over its samples. One not measured is empty.

    The losses leave out the penalties.

    Attributes:
        model: The trained model, applied to inputs.
        loss, metric: On the training data, while the epoch changed the model.
        validation_loss, validation_metric: On the held-out data, after the epoch.

    Example:
        >>> x = np.linspace(-1, 1, 8).reshape(8, 1)
        >>> history = P.fit(P.layers.Dense(1), x, 5 * x, epochs=3, validation=(x, 5 * x), progress=False)
        >>> len(history.validation_loss), history.metric, history.best_epoch
        (3, [], 2)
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
        """The index, from 0, of the lowest validation loss, or without validation of the lowest loss."""
        losses = self.validation_loss or self.loss
        if not losses:
            raise DataError("this history has no epoch yet")
        return min(range(len(losses)), key=lambda epoch: (math.isnan(losses[epoch]), losses[epoch]))

    def plot(self, axes: Axes | None = None) -> Axes:
        """Draw each series against the epoch on matplotlib's `axes`, or in a new figure, and return the axes.

        This needs the extra `plots`.
        """
        try:
            import matplotlib.pyplot as plt
        except ModuleNotFoundError as error:
            raise UnsupportedError("History.plot needs matplotlib", hint=how_to_install("plots")) from error

        axes = axes or plt.subplots()[1]
        for name in SERIES:
            if values := getattr(self, name):
                axes.plot(range(1, len(values) + 1), values, marker=".", label=name.replace("_", " "))
        axes.set_xlabel("epoch")
        axes.locator_params(axis="x", integer=True)
        axes.legend()
        return axes
