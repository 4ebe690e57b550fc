"""Searching for the likeliest sequences of tokens, and counting their errors.

These work on arrays, outside any graph. `beam_search` is for a model that predicts one token at a time. The CTC
searches take the scores of whole sequences, and `CTCDecoder` takes them chunk by chunk. `error_rate` compares the
results of either with the right transcripts.
"""

from plait._src.model.decoding.beams import Hypothesis, beam_search
from plait._src.model.decoding.ctc import CTCDecoder, ctc_beam_search, ctc_greedy_search
from plait._src.model.decoding.scoring import error_rate

__all__ = ["CTCDecoder", "Hypothesis", "beam_search", "ctc_beam_search", "ctc_greedy_search", "error_rate"]
