"""Evaluating a model on a sequence that arrives in chunks."""

from plait._src.model.streaming.stream import Stream

__all__ = ["Stream"]
