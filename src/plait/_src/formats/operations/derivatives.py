"""Derivatives as nodes. CNTK has nothing to spell them with, so they have codes of their own, which it refuses."""

from plait._src.base.files import damaged
from plait._src.formats.codes import Op
from plait._src.formats.operations.table import Stored, Table
from plait._src.formats.terms import term
from plait._src.model.ops.derivatives import Pullback, Pushforward


def _counts(stored: Stored, seeded: str) -> tuple[int, int]:
    """After the sources and the results comes a seed for each of those that `seeded` names."""
    sources, results, seeds = (int(stored[key]) for key in ("sources", "results", seeded))
    if min(sources, results) < 1 or sources + results + seeds != len(stored.call.inputs):
        raise damaged(f"{stored.call.uid} does not have the inputs that it declares")
    return sources, results


TABLE = Table(
    readers={
        Op.Pullback: lambda stored: Pullback(*_counts(stored, "results")),
        Op.Pushforward: lambda stored: Pushforward(*_counts(stored, "sources")),
    },
    writers={
        Pullback: lambda op, *operands: term(Op.Pullback, *operands, sources=op.sources, results=op.results),
        Pushforward: lambda op, *operands: term(Op.Pushforward, *operands, sources=op.sources, results=op.results),
    },
)
