"""Components that mask their input at random while training."""

from __future__ import annotations

import numpy as np

from plait._src.kaldi.components.base import (
    MadeRows,
    SameDim,
    Setting,
    Tap,
    Term,
    divide,
    size,
    take,
)
from plait._src.kaldi.components.fields import FLAG, INTEGER, PRESENT, REAL, Field, require
from plait._src.kaldi.components.per_element import DIM
from plait._src.kaldi.components.rows import as_row, in_blocks
from plait._src.kaldi.components.summaries import attributes
from plait._src.kaldi.config_lines import ConfigLine
from plait._src.kaldi.tokens import Array
from plait._src.model import ops

_PROPORTION = Field("<DropoutProportion>", REAL, "dropout_proportion")
_TEST_MODE = Field("<TestMode>", FLAG, "test_mode")
_BARE_TEST_MODE = Field("<TestMode>", PRESENT, "test_mode", sparing=True)
_CONTINUOUS = Field("<Continuous>", PRESENT, "continuous", sparing=True)


class Masking(SameDim):
    test_mode = False

    def is_random(self, setting: Setting) -> bool:
        return setting.training and not self.test_mode


class Dropping(Masking):
    dropout_proportion, continuous = 0.5, False

    def check(self) -> None:
        require(0 <= self.dropout_proportion <= 1, "dropout-proportion must be from 0 to 1")

    def _factors(self, uniform: Array) -> Array:
        proportion = self.dropout_proportion
        return (1 + proportion * (4 * uniform - 2) if self.continuous else uniform >= proportion).astype(np.float32)


class Dropout(Dropping):
    dropout_per_frame = False
    fields = (DIM, _PROPORTION, Field("<DropoutPerFrame>", FLAG, "dropout_per_frame"), _TEST_MODE)

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        self.dim, self.dropout_proportion = size(line, "dim"), line.real("dropout-proportion")
        take(self, line, "dropout_per_frame", "test_mode")

    def compute(self, setting: Setting, x: Term) -> Term:
        if not self.dropout_proportion:
            return x
        if not self.is_random(setting):
            return x * (1 - self.dropout_proportion)
        dim = 1 if self.dropout_per_frame else self.dim

        def mask(indexes: Array, rng: np.random.Generator) -> MadeRows:
            return MadeRows.each_its_own(self._factors(rng.random((len(indexes), dim))))

        return x * setting.per_row(dim, mask)

    def details(self) -> list[str]:
        return attributes(self, "dim dropout_proportion dropout_per_frame")


class DropoutMask(Dropping):
    fields = (Field("<OutputDim>", INTEGER, "dim"), _PROPORTION, _TEST_MODE, _CONTINUOUS)

    @property
    def taps(self) -> tuple[Tap, ...]:
        return ()

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        self.dim = size(line, "output-dim")
        take(self, line, "dropout_proportion", "continuous", "test_mode")

    def compute(self, setting: Setting) -> Term:
        if self.is_random(setting) and self.dropout_proportion:
            return setting.per_row(self.dim, self._mask)
        average = 1 if self.continuous else 1 - self.dropout_proportion
        return setting.spread(setting.stored(lambda: np.full(self.dim, average, np.float32)))

    def _mask(self, indexes: Array, rng: np.random.Generator) -> MadeRows:
        uniform = rng.random((len(indexes), self.dim))
        if self.dim in (2, 3) and not self.continuous:
            # These are an LSTM's input and forget gates, which should not be shut together.
            uniform[:, 1] = 1 - uniform[:, 0]
        return MadeRows.each_its_own(self._factors(uniform))

    def details(self) -> list[str]:
        return attributes(self, "output_dim dropout_proportion" + " continuous" * self.continuous)


class GeneralDropout(Dropping):
    block_dim: int
    time_period, specaugment_max_proportion, specaugment_max_regions = 0, 0.0, 1
    fields = (
        DIM,
        Field("<BlockDim>", INTEGER, "block_dim"),
        Field("<TimePeriod>", INTEGER, "time_period"),
        _PROPORTION,
        Field("<SpecAugmentMaxProportion>", REAL, "specaugment_max_proportion", sparing=True),
        Field("<SpecAugmentMaxRegions>", INTEGER, "specaugment_max_regions", sparing=True),
        _BARE_TEST_MODE,
        _CONTINUOUS,
    )

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        self.dim = size(line, "dim")
        self.block_dim = size(line, "block-dim", self.dim)
        take(self, line, "time_period", "dropout_proportion", "continuous", "test_mode")
        take(self, line, "specaugment_max_proportion", "specaugment_max_regions")

    def check(self) -> None:
        super().check()
        divide(self.dim, self.block_dim, "dim", "block-dim")
        require(self.time_period >= 0, "time-period must not be negative")
        require(0 <= self.specaugment_max_proportion <= 1, "specaugment-max-proportion must be from 0 to 1")
        require(self.specaugment_max_regions > 0, "specaugment-max-regions must be positive")
        require(
            self.specaugment_max_proportion or self.specaugment_max_regions == 1,
            "specaugment-max-regions needs specaugment-max-proportion",
        )

    def compute(self, setting: Setting, x: Term) -> Term:
        if not self.is_random(setting) or not (self.dropout_proportion or self.specaugment_max_proportion):
            return x
        sizes = self.dim, self.block_dim
        return as_row(in_blocks(x, *sizes) * setting.per_row(self.block_dim, self._mask), *sizes)

    def _mask(self, indexes: Array, rng: np.random.Generator) -> MadeRows:
        spans = indexes[:, 1] // self.time_period if self.time_period else np.zeros(len(indexes), int)
        keys, places = np.unique((indexes[:, 0].astype(np.int64) << 32) + spans, return_inverse=True)
        if self.specaugment_max_proportion:
            masks: Array = np.array([self._bands(rng) for _ in keys], np.float32).reshape(-1, self.block_dim)
        else:
            kept = 1 if self.continuous else 1 - self.dropout_proportion
            masks = self._factors(rng.random((len(keys), self.block_dim))) / np.float32(kept or 1)
        return MadeRows(masks, places)

    def _bands(self, rng: np.random.Generator) -> Array:
        """Ones, with some bands of zeros, which may wrap around the end."""
        zeroed = int(rng.integers(int(self.specaugment_max_proportion * self.block_dim + 0.5) + 1))
        regions = int(rng.integers(min(self.specaugment_max_regions, self.block_dim))) + 1
        lengths = [rng.multinomial(total, np.full(regions, 1 / regions)) for total in (zeroed, self.block_dim - zeroed)]
        return np.roll(np.repeat([0, 1] * regions, np.column_stack(lengths).ravel()), rng.integers(self.block_dim))

    def details(self) -> list[str]:
        names = "dim block_dim dropout_proportion" + " continuous" * self.continuous
        names += " specaugment_max_proportion specaugment_max_regions" * bool(self.specaugment_max_proportion)
        return attributes(self, names + " time_period" * bool(self.time_period))


class SpecAugmentTimeMask(Masking):
    zeroed_proportion, time_mask_max_frames = 0.25, 10
    fields = (
        DIM,
        Field("<ZeroedProportion>", REAL, "zeroed_proportion"),
        Field("<TimeMaskMaxFrames>", INTEGER, "time_mask_max_frames"),
        _BARE_TEST_MODE,
    )

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        self.dim = size(line, "dim")
        take(self, line, "zeroed_proportion", "time_mask_max_frames")

    def check(self) -> None:
        require(0 <= self.zeroed_proportion < 1, "zeroed-proportion must be at least 0 and less than 1")
        require(self.time_mask_max_frames > 0, "time-mask-max-frames must be positive")

    def compute(self, setting: Setting, x: Term) -> Term:
        if not self.is_random(setting) or not self.zeroed_proportion:
            return x
        return ops.element_times(x, setting.per_row(1, self._mask))

    def _mask(self, indexes: Array, rng: np.random.Generator) -> MadeRows:
        """Along each sequence, kept and zeroed spans of random lengths take turns."""
        mask = np.ones((len(indexes), 1), np.float32)
        zeroed, longest = self.zeroed_proportion, self.time_mask_max_frames
        limits = (min(max(1, int(longest * (1 - zeroed) / zeroed)), 2**31), longest)
        order = np.lexsort((indexes[:, 1], indexes[:, 0]))
        for rows in np.split(order, np.flatnonzero(np.diff(indexes[order, 0])) + 1):
            done, is_zeroed = 0, bool(rng.random() < zeroed)
            while done < len(rows):
                length = int(rng.integers(limits[is_zeroed])) + 1
                mask[rows[done : done + length]] = not is_zeroed
                done, is_zeroed = done + length, not is_zeroed
        return MadeRows.each_its_own(mask)

    def details(self) -> list[str]:
        return attributes(self, "dim zeroed_proportion time_mask_max_frames")
