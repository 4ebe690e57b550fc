"""Changes of frame rate. They have codes of their own, which CNTK refuses."""

from plait._src.engine.ir.retiming import Pace, Ticks
from plait._src.formats.codes import Op
from plait._src.formats.dictionary import Int32
from plait._src.formats.operations.table import Table
from plait._src.formats.terms import term
from plait._src.model.ops.sequence.retiming import Resample, Retime

TABLE = Table(
    readers={
        Op.Resample: lambda stored: Resample(
            Ticks(*(int(stored[key]) for key in ("first", "stride", "period", "beyond")))
        ),
        Op.Retime: lambda stored: Retime(
            Pace(int(stored["multiplier"]), int(stored["addend"]), int(stored["divisor"]), bool(stored["holds"]))
        ),
    },
    writers={
        Resample: lambda op, x: term(Op.Resample, x, **{key: Int32(n) for key, n in op.attributes().items()}),
        Retime: lambda op, x, like: term(Op.Retime, x, like, **op.attributes() | {"addend": Int32(op.pace.addend)}),
    },
)
