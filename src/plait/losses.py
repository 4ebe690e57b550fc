"""Losses."""

from plait.ops.criteria import cross_entropy_with_softmax, squared_error

__all__: list[str] = ["cross_entropy_with_softmax", "squared_error"]
