"""Where training starts, given the files that are there."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from plait._src.base.errors import DataError
from plait._src.cntk.brainscript.sgd.saved_models import Saved, SavedModels

AFRESH = "To start again, set makeMode=false, or another modelPath."
WITHOUT_STATE = "To go on from the weights alone, with the momentum at 0, set resumeWithoutCheckpoint=true."


@dataclass(frozen=True)
class Start:
    run: int
    foreign: frozenset[int | None]
    """The numbers of files that are named like this run's, but are another's."""
    saved: Saved | None = None
    """None for a new network."""
    epoch: int = 0
    is_finished: bool = False


@dataclass(frozen=True)
class Resumption:
    """What a configuration says about going on."""

    model_path: str
    epochs: int
    is_wanted: bool
    needs_state: bool
    may_stop_early: bool

    def start(self) -> Start:
        found = SavedModels(self.model_path)
        for other in found.foreign:
            if other.number is None or other.number < self.epochs:
                raise DataError(
                    f"training would overwrite {other.path!r}, which is from a run with another modelPath",
                    notes=[f"it records {other.label.epoch} epochs of {other.label.name or 'training'}"],
                    hint="Choose another modelPath, or move that file away.",
                )
        foreign = frozenset(x.number for x in found.foreign)
        # Of files that record nothing, those with too high a number are not taken for epochs.
        models = [x for x in found.latest_run if x.label.epoch is not None or not x.number or x.number < self.epochs]
        if not (self.is_wanted and models):
            return Start(found.run + 1, foreign)
        if final := self._finished(models):
            return Start(found.run, foreign, final, self.epochs if final.epoch is None else final.epoch, True)
        saved = self._newest([x for x in models if x.epoch is not None])
        return Start(found.run, foreign, saved, saved.epoch or 0)

    def _finished(self, models: Sequence[Saved]) -> Saved | None:
        if not (final := models[-1]).is_final:
            return None
        if final.epoch is not None:
            has_stopped = self.may_stop_early if final.label.has_stopped is None else final.label.has_stopped
            return final if final.epoch == self.epochs or (has_stopped and final.epoch < self.epochs) else None
        if any(x.is_from_command for x in models[:-1]):
            return None
        if self.needs_state and len(models) > 1 and not os.path.exists(f"{final.path}.ckp"):
            raise DataError(
                f"{final.path!r} has no .ckp and records no epoch, so it may be older than {models[0].path!r}",
                hint=f"If it is this run's result, set resumeWithoutCheckpoint=true. {AFRESH}",
            )
        return final

    def _newest(self, models: Sequence[Saved]) -> Saved:
        """Epochs after the last that has its state are trained again, with the same results."""
        models = sorted(models, key=lambda x: x.epoch or 0)
        first, last = models[0], models[-1]
        if (last.epoch or 0) > self.epochs:
            raise DataError(
                f"maxEpochs is {self.epochs}, but {last.path!r} has been trained for {last.epoch} epochs",
                hint=f"Raise maxEpochs, or leave training out and use an earlier epoch's model. {AFRESH}",
            )
        if complete := [x for x in models if x.checkpoint]:
            return complete[-1]
        if not self.needs_state:
            return last
        # Before the first epoch there is no state to lose.
        if first.epoch == 0 and last.epoch in (0, 1) and not os.path.exists(f"{self.model_path}.1.ckp"):
            return first
        raise missing_state(last.path)


def missing_state(path: str) -> DataError:
    return DataError(
        f"cannot go on from {path!r}: its .ckp, with the learner's state, is missing or is in CNTK's own format",
        hint=f"{WITHOUT_STATE} {AFRESH}",
    )
