"""Which checkpoints are a session's own, and which of them is the newest.

Names cannot tell: `lstm2` may be the third checkpoint of the session `lstm`, or the only one of `lstm2`. So each
records the digits that its session added to the name, and a serial number above those of the session's earlier ones.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from plait._src.base.errors import DataError
from plait._src.base.files import reading
from plait._src.base.outputs import settle
from plait._src.training.configs import DataUnit, Period
from plait._src.training.learner import well_formed

LABEL_KEY = "plait_session_label"


@dataclass(frozen=True)
class Found:
    """A checkpoint, and what it records. CNTK's and those of Plait 0.1 have no label: their `digits` are None."""

    path: Path
    digits: str | None
    serial: int
    counts: dict[DataUnit, int]

    @property
    def was_renamed(self) -> bool:
        return not self.path.name.endswith(self.digits or "")

    @property
    def session_name(self) -> str:
        return self.path.name.removesuffix(self.digits or "")

    @property
    def age(self) -> tuple[int, int]:
        return self.serial, self.counts[DataUnit.sample]


class SessionFiles:
    """Only worker 0 looks at the files."""

    def __init__(self, filename: str, period: Period, is_numbered: bool) -> None:
        self._path, self._period, self._is_numbered = Path(filename), period, is_numbered

    def newest(self, is_for_resuming: bool) -> tuple[Found | None, int]:
        """The checkpoint to resume from, and the highest serial number in use."""
        plain = self._plain(is_for_resuming)
        own = [plain] if plain else []
        doubts: dict[int, DataError] = {}
        numbers = [-1]
        for number, path in self._numbered():
            try:
                if found := self._own_numbered(path, number, may_doubt=plain is None):
                    own.append(found)
                    numbers.append(number)
            except DataError as error:
                doubts[number] = error
        if doubts and is_for_resuming and self._is_numbered and max(doubts) > max(numbers):
            raise doubts[max(doubts)]
        serial = max((found.serial for found in own), default=0)
        # To go back to a numbered checkpoint, people copy it to the plain name.
        newest = plain if plain and plain.was_renamed else max(own, key=lambda found: found.age, default=None)
        if newest:
            settle([newest.path, f"{newest.path}.ckp"])
        return newest, serial

    def digits_for(self, number: int) -> str:
        """Zeros are put in front for as long as the name is that of a file which is not this session's."""
        digits = str(number)
        while self._is_taken(Path(f"{self._path}{digits}"), number):
            digits = f"0{digits}"
        return digits

    def _is_taken(self, path: Path, number: int) -> bool:
        try:
            return path.exists() and self._own_numbered(path, number, may_doubt=False) is None
        except DataError:
            return True

    def _plain(self, is_for_resuming: bool) -> Found | None:
        try:
            found = _read(self._path)
        except DataError:
            if is_for_resuming:
                raise
            return None
        if found is None and is_for_resuming and self._path.is_file() and self._path.stat().st_size:
            raise DataError(
                f"cannot resume from {str(self._path)!r}: its .ckp file, with the learners' state, is missing",
                hint="Put that file back, or pass restore=False to start afresh and replace this one.",
            )
        if found and found.session_name != self._path.name:
            raise DataError(
                f"{str(self._path)!r} is a checkpoint that the session named {found.session_name!r} has preserved",
                hint="Give this session another name. To go on from that checkpoint, copy its two files to that name.",
            )
        return found

    def _numbered(self) -> list[tuple[int, Path]]:
        pattern = re.compile(re.escape(self._path.name) + "([0-9]{1,30})")
        matches = ((pattern.fullmatch(path.name), path) for path in self._path.parent.glob("*"))
        return [(int(match[1]), path) for match, path in matches if match]

    def _own_numbered(self, path: Path, number: int, may_doubt: bool) -> Found | None:
        if (found := _read(path)) is None:
            return None
        if found.digits is not None:
            return found if found.session_name == self._path.name else None
        if not (self._is_numbered and self._period.length):
            return None
        # Without a label, the count of samples must be the one at which this session would have given that number.
        if found.counts[self._period.unit] // self._period.length - number in (0, 1):
            return found
        if not may_doubt:
            return None
        raise DataError(
            f"cannot tell whether {str(path)!r} is this session's: it does not say, and its number does not fit",
            hint=f"To resume from it, copy its two files to the name {self._path.name!r}. Or pass restore=False.",
        )


def _read(path: Path) -> Found | None:
    from plait._src.training.checkpoints import saved_state

    if (state := saved_state(path)) is None:
        return None
    with reading(f"{path}.ckp"), well_formed("it"):
        label = state.external.get(LABEL_KEY)
        counts = {DataUnit.sweep: state.sweeps, DataUnit.sample: state.samples, DataUnit.minibatch: state.minibatches}
        if label is None:
            return Found(path, None, 0, counts)
        return Found(path, str(label["digits"]), int(label["serial"]), counts)
