"""The objective of Povey et al. (2016), "Purely sequence-trained neural networks for ASR based on lattice-free MMI"."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from plait._src.base.errors import DataError
from plait._src.kaldi.files.chain_examples import ChainExample, Supervision
from plait._src.kaldi.network import Network
from plait._src.kaldi.tokens import Array
from plait._src.kaldi.training.minibatches import Minibatch, Objective, Verdict, expect_columns, inner
from plait._src.kaldi.training.posteriors import Sums
from plait._src.model.ops.recurrent.weighted_graphs import WeightedGraph

XENT = "-xent"
"""What an output's name gains in its cross-entropy branch."""
_LARGEST_SCORE = 30
"""Kaldi's denominator cuts scores off here, and its recipes count on the penalty for going beyond."""
_WITHOUT_A_PATH = -10
"""The objective of each frame of a minibatch that cannot be aligned."""


@dataclass(frozen=True)
class ChainOptions:
    """Named as the flags of `nnet3-chain-train` are."""

    leaky_hmm_coefficient: float = 1e-5
    xent_regularize: float = 0.0
    l2_regularize: float = 0.0
    out_of_range_regularize: float = 0.01
    apply_deriv_weights: bool = True


class Chain:
    def __init__(self, denominator: WeightedGraph, options: ChainOptions) -> None:
        self._options, self._sums = options, Sums(denominator, options.leaky_hmm_coefficient)
        self._pdfs = int(denominator.labels.max(initial=0)) + 1

    def minibatch(self, network: Network, example: ChainExample, has_every_branch: bool = False) -> Minibatch:
        """The cross-entropy branches run if they have a weight, or else if `has_every_branch` and they exist."""
        outputs = {}
        for name, rows in example.inputs.items():
            expect_columns(name, rows.features.shape[1], network.inputs, "input")
        for name, supervision in example.outputs.items():
            has_branch = self._options.xent_regularize or (has_every_branch and name + XENT in network.outputs)
            for output in [name, name + XENT] if has_branch else [name]:
                expect_columns(output, supervision.pdf_count, network.outputs, "output")
                outputs[output] = supervision.indexes
            if self._pdfs > supervision.pdf_count:
                raise DataError(f"the denominator has pdf {self._pdfs - 1}, and {name!r} has {supervision.pdf_count}")

        def judge(results: Mapping[str, Array], wants_slopes: bool) -> Verdict:
            verdict = Verdict({}, {})
            for name, supervision in example.outputs.items():
                self._judge(verdict, name, supervision, results, wants_slopes)
            return verdict

        return Minibatch(example.inputs, outputs, judge)

    def _judge(
        self, verdict: Verdict, name: str, supervision: Supervision, results: Mapping[str, Array], wants_slopes: bool
    ) -> None:
        options, scores, weight = self._options, results[name], supervision.weight
        is_within = scores.min() >= -_LARGEST_SCORE and scores.max() <= _LARGEST_SCORE
        limited = scores if is_within else scores.clip(-_LARGEST_SCORE, _LARGEST_SCORE)
        numerator, wanted = self._sums.of_numerator(scores, supervision)
        denominator, expected = self._sums.of_denominator(limited, supervision.sequences, wants_slopes)
        total = numerator - denominator
        if -math.inf in (numerator, denominator):
            warnings.warn(f"a sequence of {name!r} has no path, so its minibatch teaches nothing", stacklevel=1)
            total, limited = _WITHOUT_A_PATH * len(scores), scores
            wanted, expected = np.zeros((2, *scores.shape), np.float32)
        penalty = -0.5 * options.l2_regularize * inner(scores, scores) if options.l2_regularize else 0
        verdict.objectives[name] = Objective(weight * total, weight * len(scores), weight * penalty)
        if name + XENT in results:
            verdict.objectives[name + XENT] = Objective(
                weight * inner(results[name + XENT], wanted), weight * len(scores)
            )
        if not wants_slopes:
            return

        slopes = np.subtract(wanted, expected, out=expected)
        if options.l2_regularize:
            slopes -= options.l2_regularize * scores
        row_weights = np.ones((len(scores), 1), np.float32)
        if options.apply_deriv_weights and supervision.derivative_weights.size:
            row_weights = supervision.derivative_weights[:, None]
        slopes *= weight * row_weights
        if not is_within:
            slopes -= options.out_of_range_regularize * row_weights * (scores - limited)
        verdict.slopes[name] = slopes
        if name + XENT in results:
            wanted *= options.xent_regularize * weight * row_weights
            verdict.slopes[name + XENT] = wanted
