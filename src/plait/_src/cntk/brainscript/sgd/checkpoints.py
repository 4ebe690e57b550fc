"""The files of a run: a model for each epoch, and beside the newest a `.ckp` with the rest of the state.

Each file is replaced atomically. An epoch's old `.ckp` goes first and its new one comes last, and only then does the
previous epoch's go. So a `.ckp` always belongs to the model beside it, and after the first epoch there always is one.
"""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from plait._src.base.errors import UnsupportedError
from plait._src.cntk.brainscript.network import Network
from plait._src.cntk.brainscript.running.epoch_files import saved_epochs
from plait._src.cntk.brainscript.sgd.adjusting import Progress
from plait._src.formats.dictionary import read_dictionary, write_dictionary

_VERSION = 1
_CNTK_MARK = "BVersion".encode("utf-16-le"), "BCKP".encode("utf-16-le")


class RunFiles:
    """Epochs are numbered by how many are finished."""

    def __init__(self, model_path: str, epochs: int) -> None:
        self._model_path, self._epochs = model_path, epochs

    def model(self, epoch: int) -> str:
        return self._model_path if epoch == self._epochs else f"{self._model_path}.{epoch}"

    def checkpoint(self, epoch: int) -> Path:
        return Path(f"{self.model(epoch)}.ckp")

    def _saved(self, suffix: str = "") -> list[int]:
        numbered = [epoch for epoch in saved_epochs(self._model_path, suffix) if epoch < self._epochs]
        return numbered + [self._epochs] * os.path.isfile(self._model_path + suffix)

    def newest_epoch(self) -> int | None:
        """Where to resume. Later models without a `.ckp` are left from an earlier run, or were not saved whole."""
        if not (epochs := self._saved()):
            return None
        if complete := set(epochs) & set(self._saved(".ckp")):
            return max(complete)
        first, last = (Path(self.model(epoch)).stat().st_mtime for epoch in (epochs[0], epochs[-1]))
        # A run that was started again, and stopped within its first epoch, has only written the first model.
        return 0 if epochs[0] == 0 and first > last + 1 else epochs[-1]

    def save(self, network: Network, progress: Progress, state: Mapping[str, Any], epoch: int) -> None:
        self.checkpoint(epoch).unlink(missing_ok=True)
        network.save(self.model(epoch))
        self.save_state(progress, state, epoch)

    def save_state(self, progress: Progress, state: Mapping[str, Any], epoch: int) -> None:
        contents = {"sgdVersion": _VERSION, "progress": json.dumps(asdict(progress)), **state}
        write_dictionary(contents, self.checkpoint(epoch))

    def has_state(self, epoch: int) -> bool:
        """Whether there is a `.ckp`, and it is not in CNTK's own format."""
        if not self.checkpoint(epoch).is_file():
            return False
        with self.checkpoint(epoch).open("rb") as file:
            return not file.read(32).startswith(_CNTK_MARK)

    def read_state(self, epoch: int) -> tuple[Progress, dict[str, Any]]:
        contents = read_dictionary(self.checkpoint(epoch))
        if contents["sgdVersion"] > _VERSION:
            raise UnsupportedError(f"{str(self.checkpoint(epoch))!r} was written by a later version of Plait")
        (progress := Progress(**json.loads(contents["progress"]))).check()
        return progress, contents

    def remove_checkpoints(self, *, keep: Collection[int]) -> None:
        for epoch in self._saved(".ckp"):
            if epoch not in keep:
                self.checkpoint(epoch).unlink()

    def remove_epochs(self, epochs: range) -> None:
        for epoch in epochs:
            self.checkpoint(epoch).unlink(missing_ok=True)
            Path(self.model(epoch)).unlink(missing_ok=True)
