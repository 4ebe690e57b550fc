"""Evaluating a model on a sequence that arrives in chunks."""

from plait.streaming.stream import Stream

__all__ = ["Stream"]
