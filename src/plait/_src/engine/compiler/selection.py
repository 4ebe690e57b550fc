"""Instruction selection: the tasks that fill each stored node's buffer, in no particular order yet."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from plait._src.engine.compiler.arcs import SumOverArcs
from plait._src.engine.compiler.buffers import Access, Buffer, Lookup
from plait._src.engine.compiler.expressions import Load
from plait._src.engine.compiler.inlining import Inliner
from plait._src.engine.compiler.materialize import Materialization
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.schedule import Schedule
from plait._src.engine.compiler.stacks import select_stack_task, stack_task_type
from plait._src.engine.compiler.tasks import (
    ApplyFilter,
    Assignment,
    Clear,
    Convolve,
    ConvolveWeights,
    Expand,
    Host,
    MatrixTask,
    Multiply,
    MultiplyTransposed,
    Statement,
    SumFilterWeights,
    WindowTask,
)
from plait._src.engine.compiler.verifying import verify_indices
from plait._src.engine.ir.primitives.arcs import LogSumOverArcs, SumOfShares
from plait._src.engine.ir.primitives.base import Primitive, Trait
from plait._src.engine.ir.primitives.convolution import Correlate, CorrelateWeights
from plait._src.engine.ir.primitives.indexing import Scatter, ScatterShared
from plait._src.engine.ir.primitives.indices import CheckedIndices
from plait._src.engine.ir.primitives.products import Densify, Outer, Product
from plait._src.engine.ir.primitives.reductions import Reduce, ReduceRows, identity
from plait._src.engine.ir.primitives.shapes import Concat, Place
from plait._src.engine.ir.primitives.sources import Input
from plait._src.engine.ir.primitives.sparse_filters import Filter, FilterWeights
from plait._src.engine.ir.program import Node, Program
from plait._src.engine.ir.sizes import Extent, Shape, volume
from plait._src.engine.ir.stopping import Going
from plait._src.engine.ir.types import NONE, Space


def select_tasks(program: Program, options: Options, threads: int) -> Schedule:
    return _Selector(program, Materialization(program, options), threads).run()


class _Selector:
    """Gives each stored node a buffer, and adds to `schedule` the tasks that fill it."""

    def __init__(self, program: Program, choice: Materialization, threads: int) -> None:
        self.program = program
        self.choice = choice
        self.threads = threads
        self.schedule = Schedule([Buffer(f"in{n}", type, external=True) for n, type in enumerate(program.inputs)])
        self.buffers: dict[int, Buffer] = {}
        self._copies: dict[int, Buffer] = {}
        absorbed = {epilogue.product for epilogue in choice.epilogues.values()}
        for number in sorted(self.choice.stored - absorbed):
            node = program[number]
            if isinstance(node.primitive, Input):
                self.buffers[number] = self.schedule.inputs[node.primitive.position]
            else:
                self.buffers[number] = Buffer(f"v{number}", node.type)

    def run(self) -> Schedule:
        for number, buffer in self.buffers.items():
            self._select(number, self.program[number], buffer)
        for number, node in enumerate(self.program.nodes):
            if isinstance(node.primitive, CheckedIndices):
                self.schedule.steps += verify_indices(self.program, number, self._contiguous(node.operands[0]))
            elif isinstance(node.primitive, Going):
                self._prepare_to_stop(number)
        for position, number in enumerate(self.program.outputs):
            output = self._unclaimed(number, f"out{position}")
            output.external = True
            self.schedule.outputs.append(output)
        for position, number in self.program.updates:
            new = self._unclaimed(number, f"new{position}")
            self.schedule.updates[new] = self.schedule.inputs[position]
        return self.schedule

    def _prepare_to_stop(self, going: int) -> None:
        """Clear what is read even at the frames that a loop skips: whether it goes on, and the ids that it checks."""
        program = self.program
        self.schedule.going.append(self.buffers[going])
        cycle = program.cycle_of[going]
        loop = [node for number, node in enumerate(program.nodes) if program.cycle_of[number] == cycle]
        ids = [node.operands[0] for node in loop if isinstance(node.primitive, CheckedIndices)]
        for number in dict.fromkeys([going, *ids]):
            clear = Clear(NONE, program[going].location, self._contiguous(number), operands=[], value=0)
            self.schedule.steps.append(clear)

    def _unclaimed(self, number: int, name: str) -> Buffer:
        """A buffer that holds a node and is not already an input, an output or an update."""
        buffer = self._contiguous(number).buffer
        if not buffer.type.is_dense:  # Only the host holds it, and never changes it.
            return buffer
        if self.schedule.is_result(buffer):
            buffer = self._copy(number)
        buffer.name = name
        return buffer

    def _copy(self, number: int) -> Buffer:
        node = self.program[number]
        buffer = Buffer(f"copy{number}", node.type)
        inliner = self._inliner(node.type.shape)
        target = inliner.access(buffer, node.type, inliner.index)
        self._emit(node.type.space, node, inliner, Assignment(target, inliner.read(number, inliner.index)))
        return buffer

    def _inliner(self, shape: Shape) -> Inliner:
        return Inliner(self.choice, self.buffers, shape)

    def _emit(self, space: Space, node: Node, inliner: Inliner, assignment: Assignment) -> None:
        """Add a statement, on behalf of `node`, that runs over the rows of `space` and the inliner's domain."""
        self.schedule.steps.append(Statement(space, node.location, inliner.domain, assignment))

    def _select(self, number: int, node: Node, buffer: Buffer) -> None:
        if number in self.choice.epilogues:
            product, addend = self.choice.epilogues[number]
            self._multiply(self.program[product], buffer, self._matrix(addend))
        elif node.primitive.has(Trait.INLINED):
            inliner = self._inliner(node.type.shape)
            target = inliner.access(buffer, node.type, inliner.index)
            self._emit(node.type.space, node, inliner, Assignment(target, inliner.compute(number, inliner.index)))
        elif stack_task_type(self.program, number):
            self.schedule.steps.append(select_stack_task(self.program, number, buffer, self._view, self._shared_copy))
        elif not isinstance(node.primitive, Input):
            select = _SELECTORS.get(type(node.primitive), _Selector._on_host)
            select(self, node, buffer)

    def _on_host(self, node: Node, buffer: Buffer) -> None:
        operands = [self._contiguous(x) for x in node.operands]
        types = [self.program[x].type for x in node.operands]
        self.schedule.steps.append(Host(node.type.space, node.location, buffer.whole(), operands, node, types))

    def _sum_over_arcs(self, node: Node, buffer: Buffer) -> None:
        operands = [self._contiguous(x) for x in node.operands]
        types = [self.program[x].type for x in node.operands]
        self.schedule.steps.append(SumOverArcs.of(node, buffer.whole(), operands, types))

    def _scatter(self, node: Node, buffer: Buffer) -> None:
        scatter = node.primitive
        assert isinstance(scatter, Scatter)
        updates, indices = node.operands
        given = self.program[updates].type
        inliner = self._inliner(given.shape)
        group, position, element = inliner.index
        _, entries, width = node.type.shape
        first_entry = inliner.access(buffer, node.type, (group, inliner.zero, element))
        target = replace(first_entry, lookup=Lookup(entries, width))
        is_own_table = given.space == node.type.space
        if not is_own_table:
            self._clear(buffer, node, scatter.function)
        value = inliner.read(updates, inliner.index)
        index = inliner.read(indices, (group, position))
        assignment = Assignment(target, value, scatter.function, fresh=is_own_table, covers=False, index=index)
        self._emit(given.space, node, inliner, assignment)

    def _clear(self, buffer: Buffer, node: Node, function: str) -> None:
        start = identity(function, node.type.dtype)
        self.schedule.steps.append(Clear(NONE, node.location, buffer.whole(), operands=[], value=start))

    def _multiply_transposed(self, node: Node, buffer: Buffer) -> None:
        self._on_matrices(MultiplyTransposed, node, buffer)

    def _expand(self, node: Node, buffer: Buffer) -> None:
        self._on_matrices(Expand, node, buffer)

    def _on_matrices(self, task_type: type[MatrixTask], node: Node, buffer: Buffer) -> None:
        left = self.program[node.operands[0]].type
        operands = [self._matrix(operand) for operand in node.operands]
        inner = volume(left.shape[:-1])
        depth = volume(left.shape[-1:])
        width = volume(node.type.shape[-1:])
        task = task_type(left.space, node.location, _result_matrix(buffer), operands, inner, depth, width)
        self.schedule.steps.append(task)

    def _concatenate(self, node: Node, buffer: Buffer) -> None:
        joint = node.primitive
        assert isinstance(joint, Concat)
        shapes = [self.program[piece].type.shape for piece in node.operands]
        for piece, shape, (begin, _) in zip(node.operands, shapes, joint.bounds(shapes), strict=True):
            inliner = self._inliner(shape)
            target = inliner.access(buffer, node.type, inliner.moved(inliner.index, joint.axis, begin))
            self._emit(node.type.space, node, inliner, Assignment(target, inliner.read(piece, inliner.index)))

    def _accumulate_within_row(self, node: Node, buffer: Buffer) -> None:
        primitive = node.primitive
        assert isinstance(primitive, Reduce | Place)
        (terms,) = node.operands
        inliner = self._inliner(self.program[terms].type.shape)
        if isinstance(primitive, Reduce):
            index = tuple(inliner.zero if axis in primitive.axes else term for axis, term in enumerate(inliner.index))
            combine = primitive.function
        else:
            position = inliner.combine(inliner.index, primitive.lattice.strides, primitive.lattice.offset)
            index = inliner.flat(position, node.type.shape)
            combine = "add"
        target = inliner.access(buffer, node.type, index)
        value = inliner.read(terms, inliner.index)
        assignment = Assignment(target, value, combine, fresh=True, covers=isinstance(primitive, Reduce))
        self._emit(node.type.space, node, inliner, assignment)

    def _accumulate_across_rows(self, node: Node, buffer: Buffer) -> None:
        """Without groups, each thread accumulates a row of its own, and a second statement combines those."""
        primitive = node.primitive
        assert isinstance(primitive, ReduceRows)
        (terms,) = node.operands
        inliner = self._inliner(node.type.shape)
        if primitive.groups:
            target = inliner.access(buffer, node.type, inliner.index, path=(primitive.groups,))
        else:
            target = inliner.access(Buffer(f"{buffer}.parts", node.type, per_thread=True), node.type, inliner.index)
        self._clear(target.buffer, node, primitive.function)
        accumulation = Assignment(target, inliner.read(terms, inliner.index), primitive.function)
        self._emit(self.program[terms].type.space, node, inliner, accumulation)
        if not primitive.groups:
            parts = Load(target.with_strides((target.buffer.pitch, *target.strides)))
            total = replace(target, buffer=buffer, strides=(0, *target.strides))
            combination = Assignment(total, parts, primitive.function, fresh=True)
            self.schedule.steps.append(Statement(NONE, node.location, (self.threads, *inliner.domain), combination))

    def _multiply(self, product: Node, buffer: Buffer, addend: Access | None = None) -> None:
        left, weights = product.operands
        left_type = self.program[left].type
        operands = [self._matrix(left), self._matrix(weights, may_be_transposed=left_type.is_dense)]
        if addend:
            operands.append(addend)
        inner = volume(left_type.shape[:-1])
        depth = left_type.shape[-1]
        width = product.type.shape[-1]
        task = Multiply(left_type.space, product.location, _result_matrix(buffer), operands, inner, depth, width)
        self.schedule.steps.append(task)

    def _filter(self, node: Node, buffer: Buffer) -> None:
        task_type = ApplyFilter if node.primitive == Filter() else SumFilterWeights
        sparse = self.program[node.operands[0]].type
        operands = [self._contiguous(operand) for operand in node.operands]
        inner, depth = sparse.shape[0], sparse.shape[1]
        width = node.type.shape[0]
        task = task_type(sparse.space, node.location, buffer.whole(), operands, inner, depth, width)
        self.schedule.steps.append(task)

    def _convolve(self, node: Node, buffer: Buffer) -> None:
        primitive = node.primitive
        assert isinstance(primitive, Correlate | CorrelateWeights)
        image, other = (self.program[operand].type for operand in node.operands)
        task_type: type[WindowTask]
        if isinstance(primitive, Correlate):
            task_type = Convolve
            _, outputs, length = node.type.shape
        else:
            task_type = ConvolveWeights
            _, outputs, length = other.shape
        groups, channels, span = image.shape
        operands = [self._contiguous(operand) for operand in node.operands]
        sizes = primitive.offsets, groups, outputs, channels, span, length
        self.schedule.steps.append(task_type(image.space, node.location, buffer.whole(), operands, *sizes))

    def _contiguous(self, number: int) -> Access:
        return Access.to(self.buffers[self.choice.beneath(number, Trait.KEEPS_MEMORY)], self.program[number].type)

    def _matrix(self, number: int, may_be_transposed: bool = False) -> Access:
        """A node as a matrix with evenly spaced rows: in place if its views allow that, and otherwise copied."""
        type = self.program[number].type
        if not type.is_dense:
            return self._contiguous(number)
        inliner = self._inliner(type.shape)
        element = inliner.read(number, inliner.index)
        if isinstance(element, Load) and not element.access.path:
            access = element.access
            axes = [_Axis(extent, stride) for extent, stride in zip(inliner.domain, access.strides, strict=True)]
            has_one_column = volume(type.shape[-1:]) == 1  # Then the domain has no axis for the columns.
            between_columns = 1 if has_one_column else axes.pop().stride
            if type.space != NONE:
                axes.insert(0, _Axis(extent=1, stride=access.pitch))
            between_rows = _even_spacing(axes)
            if between_rows is not None and (between_columns == 1 or (may_be_transposed and between_rows == 1)):
                return access.with_strides((between_rows, between_columns))
        return _result_matrix(self._shared_copy(number))

    def _view(self, number: int) -> Access | None:
        """Where a node lies, if it is only a view of a buffer. An axis of one element has a stride of 1."""
        shape = self.program[number].type.shape
        inliner = self._inliner(shape)
        element = inliner.read(number, inliner.index)
        if not isinstance(element, Load):
            return None
        strides = iter(element.access.strides)
        return element.access.with_strides(tuple(1 if extent == 1 else next(strides) for extent in shape))

    def _shared_copy(self, number: int) -> Buffer:
        if number not in self._copies:
            self._copies[number] = self._copy(number)
        return self._copies[number]


_SELECTORS: dict[type[Primitive], Callable[[_Selector, Node, Buffer], None]] = {
    Concat: _Selector._concatenate,
    Reduce: _Selector._accumulate_within_row,
    Place: _Selector._accumulate_within_row,
    ReduceRows: _Selector._accumulate_across_rows,
    Scatter: _Selector._scatter,
    ScatterShared: _Selector._scatter,
    Product: _Selector._multiply,
    Outer: _Selector._multiply_transposed,
    Densify: _Selector._expand,
    Filter: _Selector._filter,
    FilterWeights: _Selector._filter,
    LogSumOverArcs: _Selector._sum_over_arcs,
    SumOfShares: _Selector._sum_over_arcs,
    Correlate: _Selector._convolve,
    CorrelateWeights: _Selector._convolve,
}
"""What makes the tasks of a primitive that is not inlined. Any other runs on the host."""


def _result_matrix(buffer: Buffer) -> Access:
    return buffer.whole().with_strides((volume(buffer.type.shape[-1:]), 1))


class _Axis(NamedTuple):
    extent: Extent
    stride: Extent


def _even_spacing(axes: list[_Axis]) -> Extent | None:
    """The one stride that steps through these axes, outermost first, if there is one."""
    for outer, inner in pairwise(axes):
        if outer.stride != inner.extent * inner.stride:
            return None
    return axes[-1].stride if axes else 0
