"""Minibatch sources, and readers for the file formats that feed them."""

from plait.runtime.values import MinibatchData

INFINITELY_REPEAT = 2**64 - 1
FULL_DATA_SWEEP = 2**64 - 2

__all__: list[str] = ["FULL_DATA_SWEEP", "INFINITELY_REPEAT", "MinibatchData"]
