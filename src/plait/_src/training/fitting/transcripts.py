"""Targets for `fit` that have a label for each token, and not for each frame."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait._src.base.errors import AxisError, DataError
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.facts import nodes_behind
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.recurrent.ctc import CTCLoss, ForwardBackward
from plait._src.training.fitting.recipes import make_criterion


def _are_transcripts(column: Any) -> bool:
    return all(np.ndim(entry) == 1 and (entry.dtype.kind in "iu" or not entry.size) for entry in column)


def _target(output: Variable, shape: Any, dtype: Any) -> Variable:
    return Variable(shape, dtype, False, False, (output.dynamic_axes[0], Axis("tokens of y")), "y")


def transcript_target(output: Variable, column: Any, loss: Any) -> Variable | None:
    """An input of ids on an axis of their own, if the loss is CTC's. The data cannot tell, so the loss is tried."""
    if not output.has_sequence_axis() or len(output.shape) != 1 or output.shape[0] < 2:
        return None
    if not _are_transcripts(column):
        if loss == "ctc_loss":
            raise DataError("for ctc_loss, y must have a list of integer ids for each sequence")
        return None
    try:
        # Any other loss expects class numbers as one-hot vectors.
        trial = make_criterion(loss, "loss", output, _target(output, output.shape, output.dtype))
    except AxisError:
        return None
    is_ctc = any(isinstance(node.operation, CTCLoss | ForwardBackward) for node in nodes_behind(trial.outputs))
    return _target(output, (), np.int64) if is_ctc else None
