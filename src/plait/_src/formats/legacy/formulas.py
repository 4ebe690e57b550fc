"""The nodes of version 1 that no one primitive of version 2 computes."""

from __future__ import annotations

from collections.abc import Callable

from plait._src.base.files import damaged
from plait._src.formats.codes import Op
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


def _log_softmax_of_columns(x: Input) -> Term:
    return term(Op.Minus, x, _along_first_axis("LogSum", x))


def _repeated(x: Input, count: int) -> Term:
    if not 1 <= count <= MOST_REPEATS:
        raise damaged(f"a RowRepeat node has {count:,} repeats")
    return term(Op.Splice, *[x] * count, axis=Axis(0))


FORMULAS: dict[str, Callable[..., Term]] = {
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
FORMULAS_OF_TABLES: dict[str, Callable[..., Term]] = {
    "GatherPacked": lambda ids, table: term(Op.Gather, term(Op.Reshape, ids, newShape=()), table),
    "LogSoftmax": _log_softmax_of_columns,
    "Softmax": lambda x: term(Op.Exp, _log_softmax_of_columns(x)),
}
"""For a last operand that does not depend on the data. CNTK takes its columns for samples."""
