"""Searching for the likeliest sequences of tokens."""

from plait._src.model.decoding.beams import Hypothesis, beam_search

__all__ = ["Hypothesis", "beam_search"]
