"""Sharing out a minibatch's sequences among workers."""

from __future__ import annotations

import heapq

import numpy as np

from plait._src.engine.ir.types import Array


def owners(lengths: Array, partitions: int) -> Array:
    """The partition for each sequence. All wait for the slowest, so the longest go first, each to the emptiest."""
    result = np.arange(len(lengths)) % partitions
    if partitions > 1 and len(lengths) and lengths.min() < lengths.max():
        loads, order = [(0, partition) for partition in range(partitions)], np.argsort(-lengths, kind="stable")
        for item, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
            load, partition = loads[0]
            result[item] = partition
            heapq.heapreplace(loads, (load + max(length, 1), partition))
    return result
