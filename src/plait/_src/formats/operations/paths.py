"""The sum over a weighted graph's paths. It has a code of its own, which CNTK refuses."""

from plait._src.formats.codes import Op
from plait._src.formats.operations.table import Table
from plait._src.formats.terms import term
from plait._src.model.ops.recurrent.paths import GraphLogLikelihood

TABLE = Table(
    readers={Op.GraphLogLikelihood: lambda stored: GraphLogLikelihood(float(stored["leak"]))},
    writers={GraphLogLikelihood: lambda op, *operands: term(Op.GraphLogLikelihood, *operands, leak=op.leak)},
)
