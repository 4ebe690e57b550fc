"""Derivatives as nodes. CNTK has nothing to spell them with, so they have codes of their own, which it refuses."""

from plait.formats.codes import Op
from plait.formats.operations.table import Table
from plait.formats.terms import term
from plait.ops.derivatives import Pullback, Pushforward

TABLE = Table(
    readers={
        Op.Pullback: lambda stored: Pullback(*stored.counts("sources", "results")),
        Op.Pushforward: lambda stored: Pushforward(*stored.counts("sources", "results")),
    },
    writers={
        Pullback: lambda op, *operands: term(Op.Pullback, *operands, sources=op.sources, results=op.results),
        Pushforward: lambda op, *operands: term(Op.Pushforward, *operands, sources=op.sources, results=op.results),
    },
)
