"""Which run and which epoch the files of a `modelPath` belong to, by what they record."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plait._src.base.errors import DataError
from plait._src.base.outputs import current_versions
from plait._src.cntk.brainscript.running.epoch_files import saved_epochs
from plait._src.formats.dictionary import read_dictionary

LABEL_KEY = "plait_run"
_CNTK_MARK = "BVersion".encode("utf-16-le"), "BCKP".encode("utf-16-le")


@dataclass(frozen=True)
class Label:
    """What training writes into a model and its `.ckp`. None is what a file does not tell."""

    name: str | None = None
    """The last part of `modelPath`."""
    run: int = 0
    """Each fresh start takes a higher number than any that it finds."""
    epoch: int | None = None
    has_stopped: bool | None = None
    """Whether training ended here of its own accord, before `maxEpochs`."""


@dataclass(frozen=True)
class Saved:
    """A model, and the `.ckp` beside it if that is in Plait's format."""

    path: str
    number: int | None
    """The one that ends its name."""
    model: Path
    """Where to read it, which after a kill may not be its place yet."""
    checkpoint: Path | None
    label: Label

    @staticmethod
    def at(path: str, number: int | None) -> Saved:
        model, checkpoint = _current_pair(path)
        return Saved(path, number, model, checkpoint, _label_in(model) or _label_in(checkpoint) or Label())

    @property
    def is_final(self) -> bool:
        return self.number is None

    @property
    def epoch(self) -> int | None:
        return self.label.epoch if self.is_final else self.number

    @property
    def is_from_command(self) -> bool:
        """Whether Plait's `cntk` trained it."""
        return self.checkpoint is not None or self.label.name is not None

    @property
    def is_in_place(self) -> bool:
        return self.model == Path(self.path) and self.checkpoint in (None, Path(f"{self.path}.ckp"))

    @property
    def is_foreign(self) -> bool:
        """Whether it is another `modelPath`'s, as a final model `m.1` is to `m`, and epoch 1 of `m` to `m.1`."""
        name, label = os.path.basename(self.path), self.label
        if self.is_final:
            return label.name is not None and name == f"{label.name}.{label.epoch}"
        return name == label.name or (self.checkpoint is not None and label.epoch not in (None, self.number))


class SavedModels:
    """The lists are in order of the numbers, and the final model is last."""

    def __init__(self, model_path: str) -> None:
        found = [Saved.at(f"{model_path}.{number}", number) for number in saved_epochs(model_path)]
        if os.path.isfile(model_path):
            found.append(Saved.at(model_path, None))
        self.foreign = [x for x in found if x.is_foreign]
        self.run = max((x.label.run for x in found if not x.is_foreign), default=0)
        self.latest_run = [x for x in found if not x.is_foreign and x.label.run == self.run]


def _current_pair(path: str) -> tuple[Path, Path | None]:
    """Where to read a model, and its `.ckp` unless that is missing or is CNTK's own."""
    model, checkpoint = current_versions([path, f"{path}.ckp"])
    if not checkpoint.is_file():
        return model, None
    with checkpoint.open("rb") as file:
        return model, None if file.read(32).startswith(_CNTK_MARK) else checkpoint


def _label_in(path: Path | None) -> Label | None:
    """A damaged file has none. It is refused if it turns out to be needed."""
    with suppress(DataError, KeyError, TypeError, ValueError, RecursionError):
        return _label_of(read_dictionary(path)) if path and path.is_file() else None
    return None


def _label_of(contents: Mapping[str, Any]) -> Label:
    if LABEL_KEY in contents:
        label = Label(**contents[LABEL_KEY])
    else:
        label = Label(epoch=json.loads(contents["progress"])["epoch"])
    if not all(isinstance(count, int) and count >= 0 for count in (label.run, label.epoch)):
        raise ValueError("a count is not a whole number from 0 up")
    return label
