"""The files of a run: a model for each epoch, and beside the newest a `.ckp` with the rest of the state.

A model and its `.ckp` are replaced together, and only then does the previous `.ckp` go. Both record their run and
their epoch, and the `.ckp` has a digest of the model.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from plait._src.base.errors import DataError, UnsupportedError
from plait._src.base.outputs import replacing_together
from plait._src.cntk.brainscript.network import Network
from plait._src.cntk.brainscript.running.epoch_files import saved_epochs
from plait._src.cntk.brainscript.sgd.adjusting import Progress
from plait._src.cntk.brainscript.sgd.resuming import WITHOUT_STATE, Start
from plait._src.cntk.brainscript.sgd.saved_models import LABEL_KEY, Label, Saved
from plait._src.formats.dictionary import encode, read_dictionary

_VERSION = 1
_DIGEST_KEY = "modelDigest"


class RunFiles:
    """Epochs are numbered by how many are finished."""

    def __init__(self, model_path: str, epochs: int, start: Start) -> None:
        self._model_path, self._epochs, self._start = model_path, epochs, start

    def model(self, epoch: int) -> str:
        return self._model_path if epoch == self._epochs else f"{self._model_path}.{epoch}"

    def save(self, network: Network, progress: Progress, state: Mapping[str, Any], epoch: int) -> None:
        """Save as that epoch's files. It is the last one's if training has stopped early."""
        label = Label(os.path.basename(self._model_path), self._start.run, progress.epoch, progress.epoch < epoch)
        shared, digest = {LABEL_KEY: asdict(label)}, hashlib.sha256()
        with replacing_together() as files:
            with files.open(self.model(epoch)) as file:
                for piece in encode(network.stored() | shared):
                    digest.update(piece)
                    file.write(piece)
            contents = {"sgdVersion": _VERSION, "progress": json.dumps(asdict(progress)), **state}
            with files.open(f"{self.model(epoch)}.ckp") as file:
                file.writelines(encode(contents | shared | {_DIGEST_KEY: digest.hexdigest()}))

    def remove_checkpoints(self, *, keep: Collection[int]) -> None:
        kept = {self.model(epoch) for epoch in keep}
        numbers = [number for number in saved_epochs(self._model_path, ".ckp") if number not in self._start.foreign]
        for path in [*(f"{self._model_path}.{number}" for number in numbers), self._model_path]:
            if path not in kept:
                Path(f"{path}.ckp").unlink(missing_ok=True)

    def remove_final_checkpoint(self) -> None:
        Path(f"{self._model_path}.ckp").unlink(missing_ok=True)

    def remove_epochs(self, epochs: range) -> None:
        for epoch in epochs:
            Path(f"{self.model(epoch)}.ckp").unlink(missing_ok=True)
            Path(self.model(epoch)).unlink(missing_ok=True)


def read_state(saved: Saved) -> tuple[Progress, dict[str, Any]]:
    assert saved.checkpoint is not None
    contents, name = read_dictionary(saved.checkpoint), f"{saved.path}.ckp"
    if contents["sgdVersion"] > _VERSION:
        raise UnsupportedError(f"{name!r} was written by a later version of Plait")
    if _DIGEST_KEY in contents or saved.label.name is not None:
        with saved.model.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if contents.get(_DIGEST_KEY) != digest:
            raise DataError(
                f"{name!r} was not saved with the model that is now {saved.path!r}",
                hint=f"Put the right file back, or delete the .ckp. {WITHOUT_STATE}",
            )
    (progress := Progress(**json.loads(contents["progress"]))).check()
    return progress, contents
