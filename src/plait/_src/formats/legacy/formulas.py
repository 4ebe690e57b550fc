"""The nodes of version 1 that no one primitive of version 2 computes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from plait._src.base.errors import UnsupportedError
from plait._src.base.files import damaged
from plait._src.engine.ir.types import Array
from plait._src.formats.codes import Op
from plait._src.formats.records import Leaf
from plait._src.formats.terms import Input, Term, term
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.dimensions import INFERRED

MOST_REPEATS = 10_000


def _flat(x: Input, *ones: int) -> Term:
    return term(Op.Reshape, x, newShape=(INFERRED, *ones))


def _along_first_axis(reduction: str, x: Input) -> Term:
    return term(Op.ReduceElements, x, axis=Axis(-1), reductionOpName=reduction)


def _l2_norm(x: Input) -> Term:
    """At 0, where a bias starts, its gradient is 0."""
    squares = term(Op.SumAll, term(Op.ElementTimes, x, x))
    return term(Op.Select, squares, term(Op.Sqrt, term(Op.Select, squares, squares, 1.0)), 0.0)


def _positions(x: Leaf, axis: int) -> Array:
    if not x.shape:
        raise UnsupportedError("it has a node that needs the size of an operand, which the file does not record")
    return np.arange(x.shape[axis])


def _log_share(scores: Input, is_chosen: Term) -> Term:
    return _along_first_axis("Sum", term(Op.Select, is_chosen, term(Op.LogSoftmax, scores), 0.0))


def _class_based_cross_entropy(labels: Leaf, hidden: Leaf, weights: Leaf, class_scores: Leaf) -> Term:
    """A label is a word, its class, and the first word of that class and of the next."""
    word, group, first, end = (term(Op.Slice, labels, axis=Axis(-1), beginIndex=n, endIndex=n + 1) for n in range(4))
    words, classes = _positions(weights, 0), _positions(class_scores, -1)
    is_in_class = term(Op.ElementTimes, term(Op.GreaterEqual, words, first), term(Op.Less, words, end))
    scores = term(Op.Select, is_in_class, term(Op.TransposeTimes, weights, _flat(hidden), outputRank=1), -1e30)
    of_word = _log_share(scores, term(Op.Equal, words, word))
    of_class = _log_share(_flat(class_scores), term(Op.Equal, classes, group))
    return term(Op.SumAll, term(Op.Negate, term(Op.Plus, of_word, of_class)))


def _repeated(x: Input, count: int) -> Term:
    if not 1 <= count <= MOST_REPEATS:
        raise damaged(f"a RowRepeat node has {count:,} repeats")
    return term(Op.Splice, *[x] * count, axis=Axis(0))


FORMULAS: dict[str, Callable[..., Term]] = {
    "ClassBasedCrossEntropyWithSoftmax": _class_based_cross_entropy,
    "CrossEntropy": lambda y, p: term(Op.SumAll, term(Op.ElementTimes, y, term(Op.Negate, term(Op.Log, p)))),
    "KhatriRaoProduct": lambda a, b: _flat(term(Op.ElementTimes, _flat(a), _flat(b, 1))),
    "LookupTable": lambda table, word: term(Op.Times, table, word, outputRank=1, inferInputRankToMap=-1),
    "MatrixL1Reg": lambda x: term(Op.SumAll, term(Op.Abs, x)),
    "MatrixL2Reg": _l2_norm,
    "PerDimMeanVarDeNormalization": lambda x, mean, scale: term(
        Op.Plus, term(Op.ElementTimes, x, term(Op.Reciprocal, scale)), mean
    ),
    "PerDimMeanVarNormalization": lambda x, mean, scale: term(Op.ElementTimes, term(Op.Minus, x, mean), scale),
    "RowRepeat": _repeated,
    "SumColumnElements": lambda x: _along_first_axis("Sum", _flat(x)),
}
"""Each takes the node's operands, and then its settings."""


def gather_from_table(ids: Input, table: Input) -> Term:
    """`GatherPacked` of an operand that does not depend on the data. CNTK takes its columns for samples."""
    return term(Op.Gather, term(Op.Reshape, ids, newShape=()), table)
