"""Searching for the likeliest sequences of tokens, and counting their errors."""

from plait._src.model.decoding.beams import Hypothesis, beam_search
from plait._src.model.decoding.ctc import CTCDecoder, ctc_beam_search, ctc_greedy_search
from plait._src.model.decoding.scoring import error_rate

__all__ = ["CTCDecoder", "Hypothesis", "beam_search", "ctc_beam_search", "ctc_greedy_search", "error_rate"]
