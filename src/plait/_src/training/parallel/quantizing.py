"""Summing gradients with a few bits for each number. What rounding loses is added to the next gradient.

See Seide and others, "1-bit stochastic gradient descent and its application to data-parallel distributed training of
speech DNNs", 2014.
"""

from __future__ import annotations

import numpy as np

from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.workers import BUCKET, Workers

BITS = (1, 2, 4, 8, 16)
RUN = 256
"""This many adjacent numbers share their lowest and highest level."""
_LEVEL_BYTES = 8


def encode(runs: Array, bits: int) -> Array:
    """A row of bytes for each run: its two levels, and then its codes."""
    if bits == 1:
        # The mean of each sign leaves the least error.
        codes, total, size = np.packbits(runs > 0, axis=1), runs.sum(1), np.abs(runs).sum(1)
        count = np.bitwise_count(codes.view(np.uint64)).sum(1)
        low, high = (total - size) / np.maximum(2 * (RUN - count), 1), (total + size) / np.maximum(2 * count, 1)
    else:
        low, high = runs.min(1), runs.max(1)
        fractions = (runs - low[:, None]) / np.where(high > low, high - low, 1)[:, None]
        codes = np.rint(fractions * (2**bits - 1)).astype("<u2" if bits == 16 else np.uint8)
        if bits < 8:
            codes = (codes.reshape(len(runs), -1, 8 // bits) << _shifts(bits)).sum(2, np.uint8)
    return np.concatenate([np.stack([low, high], 1).astype("<f4").view(np.uint8), codes.view(np.uint8)], 1)


def decode(rows: Array, bits: int) -> Array:
    levels, codes = rows[:, :_LEVEL_BYTES].view("<f4"), rows[:, _LEVEL_BYTES:]
    if bits == 1:
        codes = np.unpackbits(codes, axis=1)
    elif bits < 8:
        codes = (codes[..., None] >> _shifts(bits) & 2**bits - 1).reshape(-1, RUN)
    elif bits == 16:
        codes = codes.view("<u2")
    runs = codes * ((levels[:, 1:] - levels[:, :1]) / (2**bits - 1))
    runs += levels[:, :1]
    return runs


def _shifts(bits: int) -> Array:
    return np.arange(0, 8, bits, dtype=np.uint8)


class QuantizedSum:
    """Sums a flat array over the workers, in place. Its length is a multiple of `RUN` for each worker.

    Each worker adds up one stripe of every bucket and sends that to all, so what it sends does not grow with their
    number. Both steps round, and each keeps its own error.
    """

    def __init__(self, flat: Array, bits: int, workers: Workers) -> None:
        self._bits, self._workers, runs = bits, workers, flat.reshape(-1, RUN)
        step = max(BUCKET // RUN // workers.size, 1) * workers.size
        self._buckets = [runs[start : start + step] for start in range(0, len(runs), step)]
        self._errors = [
            (np.zeros_like(bucket), np.zeros_like(bucket[: len(bucket) // workers.size])) for bucket in self._buckets
        ]

    def add_up(self) -> None:
        workers = self._workers
        with np.errstate(all="ignore"):  # A gradient that is not finite shows in the parameters, as it does elsewhere.
            for bucket, (own, stripe) in zip(self._buckets, self._errors, strict=True):
                own += bucket
                sent = self._take_from(own)
                for rows in workers.deal(sent.reshape(workers.size, len(stripe), -1)):
                    stripe += decode(rows, self._bits)
                bucket[...] = decode(workers.stack(self._take_from(stripe)).reshape(sent.shape), self._bits)

    def _take_from(self, runs: Array) -> Array:
        rows = encode(runs, self._bits)
        runs -= decode(rows, self._bits)
        return rows

    def add_up_errors(self) -> None:
        """Overwrite the array with all that rounding has held back on any worker, and forget that."""
        for bucket, (own, stripe) in zip(self._buckets, self._errors, strict=True):
            bucket[...] = own
            bucket.reshape(-1, *stripe.shape)[self._workers.rank] += stripe
        self._workers.add_up(self._buckets)
        self.forget_errors()

    def forget_errors(self) -> None:
        for own, stripe in self._errors:
            own[...] = stripe[...] = 0
