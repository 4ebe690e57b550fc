"""From a program to an ONNX graph, node by node and loop by loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.primitives.base import Primitive
from plait._src.engine.ir.primitives.convolution import CorrelateWeights
from plait._src.engine.ir.primitives.edits import EditRate
from plait._src.engine.ir.primitives.indexing import ScatterShared
from plait._src.engine.ir.primitives.maps import Map
from plait._src.engine.ir.primitives.products import Outer
from plait._src.engine.ir.primitives.ranking import RankingLoss, TopGain
from plait._src.engine.ir.primitives.reductions import ReduceRows, identity
from plait._src.engine.ir.primitives.rows import DefineAxis, GatherRows, Regroup
from plait._src.engine.ir.primitives.sampling import DrawClasses, ExpectedCounts
from plait._src.engine.ir.primitives.sources import Fill, Input, Iota, RowIndex, SizeOf
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.selections import Formula
from plait._src.engine.ir.sizes import volume
from plait._src.engine.ir.types import FLOAT64, INT64, Type
from plait._src.formats.onnx.export import measures
from plait._src.formats.onnx.export.axes import Axes
from plait._src.formats.onnx.export.elements import windows, within_rows
from plait._src.formats.onnx.export.indexing import scatter_shared
from plait._src.formats.onnx.export.loops import Loop
from plait._src.formats.onnx.export.refusals import refusing
from plait._src.formats.onnx.export.rows import gather_rows, masked, reduce_rows, regroup, whole
from plait._src.formats.onnx.export.tensors import Names, Tensor, element_type, stored_as


class Translation:
    """The caller declares the inputs' axes and sizes on `axes` before it calls `run`."""

    def __init__(self, names: Names) -> None:
        self.axes = Axes(names, self._evaluate)
        self.graph = self.axes.graph

    def run(self, program: Program, input_at: Callable[[int], Tensor]) -> list[Tensor]:
        """The outputs in full, with zeros for padding."""
        values: dict[int, Tensor] = {}
        for step in program.execution_order:
            if not isinstance(step, int):
                values |= Loop(self.axes, program, step, values).run()
            elif isinstance((node := program[step]).primitive, Input):
                values[step] = input_at(node.primitive.position)
            else:
                operands, types = [values[x] for x in node.operands], [program[x].type for x in node.operands]
                with refusing(node.location):
                    values[step] = self._translate(node.primitive, operands, types, node.type)
        outputs = [(values[number], program[number].type) for number in program.outputs]
        return [masked(self.axes, x.cast(stored_as(type.dtype)), type).cast(type.dtype) for x, type in outputs]

    def _evaluate(self, formula: Formula) -> Tensor:
        values: list[Tensor] = []
        for primitive, operands, type in formula:
            types = [formula[n].type for n in operands]
            values.append(self._translate(primitive, [values[n] for n in operands], types, type))
        return values[-1].cast(formula[-1].type.dtype)

    def _translate(self, primitive: Primitive, operands: list[Tensor], types: list[Type], result: Type) -> Tensor:
        graph, dtype = self.graph, stored_as(result.dtype)
        match primitive:
            case Fill(value):
                return graph.constant(value, dtype)
            case Iota(shape, axis):
                return graph.count(shape[axis], len(shape) - axis)
            case RowIndex(table):
                return self.axes.table(table)
            case SizeOf(extent):
                return graph.size(extent).reshape(()).cast(dtype)
            case Map("mix"):
                return self._random_bits(result)
            case DrawClasses():
                return measures.drawn_classes(primitive, whole(self.axes, operands[0], types[0]))
            case ExpectedCounts():
                return measures.expected_counts(primitive, whole(self.axes, operands[0], types[0]))
        if primitive.is_row_local and operands:
            return within_rows(primitive, operands, types, result)
        operands = [x.cast(stored_as(type.dtype)) for x, type in zip(operands, types, strict=True)]
        return self._across_rows(primitive, operands, types, result)

    def _random_bits(self, type: Type) -> Tensor:
        """A file cannot count its calls as Plait does, so the runtime's own generator stands in for the hash."""
        like = whole(self.axes, self.graph.constant(0, FLOAT64), type)
        settings = {"dtype": element_type(FLOAT64), "low": -(2.0**31), "high": 2.0**31}
        (numbers,) = self.graph.emit("RandomUniformLike", [like], [(FLOAT64, like.shape)], self.graph.main, **settings)
        return numbers.cast(INT64)

    def _across_rows(self, primitive: Primitive, operands: list[Tensor], types: Sequence[Type], result: Type) -> Tensor:
        axes = self.axes
        match primitive:
            case GatherRows(rows):
                return gather_rows(axes, operands[0], types[0], rows)
            case ReduceRows(function, groups):
                return reduce_rows(axes, operands[0], types[0], function, groups)
            case Regroup():
                return regroup(axes, operands[0], types[0], result)
            case DefineAxis(axis):
                axes.data[axis] = whole(axes, operands[0], types[0])
                return operands[0]
            case ScatterShared(_, function):
                updates = masked(axes, operands[0], types[0], identity(function, operands[0].dtype))
                return scatter_shared(updates, whole(axes, operands[1], types[1]), primitive)
            case Outer():
                x, y = (masked(axes, *pair) for pair in zip(operands, types, strict=True))
                rows_in_all = volume(x.shape[:-1])
                return x.reshape((rows_in_all, x.shape[-1])).swap(0, 1) @ y.reshape((rows_in_all, y.shape[-1]))
            case CorrelateWeights(offsets):
                x, y = (masked(axes, *pair) for pair in zip(operands, types, strict=True))
                products = y @ windows(x, offsets, y.shape[-1]).swap(-1, -2)
                return products.reduce("add", range(len(y.shape) - 3)).reshape(result.shape)
            case EditRate():
                return measures.edit_rate(axes, primitive, *operands)
            case TopGain() | RankingLoss():
                return measures.ranking(axes, primitive, *operands)
        raise UnsupportedError(f"the computation {primitive}")
