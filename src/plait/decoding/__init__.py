"""Searching for the likeliest sequences of tokens."""

from plait.decoding._beams import Hypothesis, beam_search

__all__ = ["Hypothesis", "beam_search"]
