"""Instruction selection: the tasks that fill each stored node's buffer, in no particular order yet."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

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
from plait._src.engine.ir.types import NONE


def select_tasks(program: Program, options: Options, threads: int) -> Schedule:
    return _Selector(program, Materialization(program, options), threads).run()


class _Selector:
    def __init__(self, program: Program, choice: Materialization, threads: int) -> None:
        self.program, self.choice, self.threads = program, choice, threads
        self.schedule = Schedule([Buffer(f"in{n}", type, external=True) for n, type in enumerate(program.inputs)])
        self.buffers: dict[int, Buffer] = {}
        self._copies: dict[int, Buffer] = {}
        absorbed = {product for product, _ in self.choice.epilogues.values()}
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
            self.schedule.outputs.append(output := self._unclaimed(number, f"out{position}"))
            output.external = True
        for position, number in self.program.updates:
            self.schedule.updates[self._unclaimed(number, f"new{position}")] = self.schedule.inputs[position]
        return self.schedule

    def _prepare_to_stop(self, going: int) -> None:
        """Clear what is read even at the frames that a loop skips: whether it goes on, and the ids that it checks."""
        program = self.program
        self.schedule.going.append(self.buffers[going])
        loop = [
            node
            for node, cycle in zip(program.nodes, program.cycle_of, strict=True)
            if cycle == program.cycle_of[going]
        ]
        ids = [node.operands[0] for node in loop if isinstance(node.primitive, CheckedIndices)]
        for number in dict.fromkeys([going, *ids]):
            self.schedule.steps.append(Clear(NONE, program[going].location, self._contiguous(number), [], 0))

    def _unclaimed(self, number: int, name: str) -> Buffer:
        """A buffer that holds a node and is not already an input, an output or an update."""
        buffer = self._contiguous(number).buffer
        if not buffer.type.is_dense:  # Only the host holds it, and never changes it.
            return buffer
        if buffer.external or buffer in self.schedule.updates:
            buffer = self._copy(number)
        buffer.name = name
        return buffer

    def _copy(self, number: int) -> Buffer:
        node = self.program[number]
        buffer, at = Buffer(f"copy{number}", node.type), self._inliner(node.type.shape)
        self._emit(node, at, Assignment(at.access(buffer, node.type, at.index), at.read(number, at.index)))
        return buffer

    def _inliner(self, shape: Shape) -> Inliner:
        return Inliner(self.choice, self.buffers, shape)

    def _emit(self, over: Node, at: Inliner, store: Assignment) -> None:
        self.schedule.steps.append(Statement(over.type.space, over.location, at.domain, store))

    def _select(self, number: int, node: Node, buffer: Buffer) -> None:
        if number in self.choice.epilogues:
            product, addend = self.choice.epilogues[number]
            self._multiply(self.program[product], buffer, self._matrix(addend))
        elif node.primitive.has(Trait.INLINED):
            at = self._inliner(node.type.shape)
            self._emit(node, at, Assignment(at.access(buffer, node.type, at.index), at.compute(number, at.index)))
        elif stack_task_type(self.program, number):
            self.schedule.steps.append(select_stack_task(self.program, number, buffer, self._view, self._shared_copy))
        elif not isinstance(node.primitive, Input):
            _SELECTORS.get(type(node.primitive), _Selector._on_host)(self, node, buffer)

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
        over = replace(node, type=self.program[updates].type)
        at = self._inliner(over.type.shape)
        group, position, element = at.index
        _, entries, width = node.type.shape
        target = replace(
            at.access(buffer, node.type, (group, at.combine([], []), element)), lookup=Lookup(entries, width)
        )
        is_own_table = over.type.space == node.type.space
        if not is_own_table:
            self._clear(buffer, node, scatter.function)
        value, index = at.read(updates, at.index), at.read(indices, (group, position))
        self._emit(over, at, Assignment(target, value, scatter.function, fresh=is_own_table, covers=False, index=index))

    def _clear(self, buffer: Buffer, node: Node, function: str) -> None:
        self.schedule.steps.append(Clear(NONE, node.location, buffer.whole(), [], identity(function, node.type.dtype)))

    def _multiply_transposed(self, node: Node, buffer: Buffer) -> None:
        self._on_matrices(MultiplyTransposed, node, buffer)

    def _expand(self, node: Node, buffer: Buffer) -> None:
        self._on_matrices(Expand, node, buffer)

    def _on_matrices(self, task: type[MatrixTask], node: Node, buffer: Buffer) -> None:
        x = self.program[node.operands[0]].type
        sizes = volume(x.shape[:-1]), volume(x.shape[-1:]), volume(node.type.shape[-1:])
        operands = [self._matrix(operand) for operand in node.operands]
        self.schedule.steps.append(task(x.space, node.location, _result_matrix(buffer), operands, *sizes))

    def _concatenate(self, node: Node, buffer: Buffer) -> None:
        joint = node.primitive
        assert isinstance(joint, Concat)
        shapes = [self.program[piece].type.shape for piece in node.operands]
        for piece, shape, (begin, _) in zip(node.operands, shapes, joint.bounds(shapes), strict=True):
            at = self._inliner(shape)
            moved = (
                *at.index[: joint.axis],
                at.combine([at.index[joint.axis]], [1], begin),
                *at.index[joint.axis + 1 :],
            )
            self._emit(node, at, Assignment(at.access(buffer, node.type, moved), at.read(piece, at.index)))

    def _accumulate_within_row(self, node: Node, buffer: Buffer) -> None:
        primitive = node.primitive
        assert isinstance(primitive, Reduce | Place)
        at = self._inliner(self.program[node.operands[0]].type.shape)
        if isinstance(primitive, Reduce):
            target = tuple(at.combine([], []) if axis in primitive.axes else term for axis, term in enumerate(at.index))
            combine = primitive.function
        else:
            position = at.combine(at.index, primitive.lattice.strides, primitive.lattice.offset)
            target, combine = at.flat(position, node.type.shape), "add"
        value = at.read(node.operands[0], at.index)
        self._emit(
            node,
            at,
            Assignment(at.access(buffer, node.type, target), value, combine, True, isinstance(primitive, Reduce)),
        )

    def _accumulate_across_rows(self, node: Node, buffer: Buffer) -> None:
        """Without groups, each thread accumulates a row of its own, and a second statement combines those."""
        primitive = node.primitive
        assert isinstance(primitive, ReduceRows)
        over, at = replace(node, type=self.program[node.operands[0]].type), self._inliner(node.type.shape)
        partial = buffer if primitive.groups else Buffer(f"{buffer}.parts", node.type, per_thread=True)
        self._clear(partial, node, primitive.function)
        target = at.access(partial, node.type, at.index, (primitive.groups,) if primitive.groups else ())
        self._emit(over, at, Assignment(target, at.read(node.operands[0], at.index), primitive.function))
        if not primitive.groups:
            parts = Load(target.with_strides((partial.pitch, *target.strides)))
            store = Assignment(
                replace(target, buffer=buffer, strides=(0, *target.strides)), parts, primitive.function, True
            )
            self.schedule.steps.append(Statement(NONE, node.location, (self.threads, *at.domain), store))

    def _multiply(self, product: Node, buffer: Buffer, *addend: Access) -> None:
        left, weights = product.operands
        x = self.program[left].type
        operands = [self._matrix(left), self._matrix(weights, may_be_transposed=x.is_dense), *addend]
        sizes = volume(x.shape[:-1]), x.shape[-1], product.type.shape[-1]
        self.schedule.steps.append(Multiply(x.space, product.location, _result_matrix(buffer), operands, *sizes))

    def _filter(self, node: Node, buffer: Buffer) -> None:
        x, task = self.program[node.operands[0]].type, ApplyFilter if node.primitive == Filter() else SumFilterWeights
        operands, sizes = [self._contiguous(n) for n in node.operands], (x.shape[0], x.shape[1], node.type.shape[0])
        self.schedule.steps.append(task(x.space, node.location, buffer.whole(), operands, *sizes))

    def _convolve(self, node: Node, buffer: Buffer) -> None:
        primitive = node.primitive
        assert isinstance(primitive, Correlate | CorrelateWeights)
        image = self.program[node.operands[0]].type
        task, result = (
            (Convolve, node) if isinstance(primitive, Correlate) else (ConvolveWeights, self.program[node.operands[1]])
        )
        (groups, channels, span), (_, outputs, length) = image.shape, result.type.shape
        operands = [self._contiguous(x) for x in node.operands]
        sizes = primitive.offsets, groups, outputs, channels, span, length
        self.schedule.steps.append(task(image.space, node.location, buffer.whole(), operands, *sizes))

    def _contiguous(self, number: int) -> Access:
        return Access.to(self.buffers[self.choice.beneath(number, Trait.KEEPS_MEMORY)], self.program[number].type)

    def _matrix(self, number: int, may_be_transposed: bool = False) -> Access:
        """A node as a matrix with evenly spaced rows: in place if its views allow that, and otherwise copied."""
        type = self.program[number].type
        if not type.is_dense:
            return self._contiguous(number)
        at = self._inliner(type.shape)
        if isinstance(found := at.read(number, at.index), Load) and not found.access.path:
            access, is_vector = found.access, volume(type.shape[-1:]) == 1
            column = 1 if is_vector else access.strides[-1]
            leading = list(zip(at.domain, access.strides, strict=True))[: None if is_vector else -1]
            row = _even_spacing([(1, access.pitch)] * (type.space != NONE) + leading)
            if row is not None and (column == 1 or (may_be_transposed and row == 1)):
                return access.with_strides((row, column))
        return _result_matrix(self._shared_copy(number))

    def _view(self, number: int) -> Access | None:
        """Where a node lies, if it is only a view of a buffer. An axis of one element has a stride of 1."""
        shape = self.program[number].type.shape
        at = self._inliner(shape)
        if not isinstance(found := at.read(number, at.index), Load):
            return None
        strides = iter(found.access.strides)
        return found.access.with_strides(tuple(1 if extent == 1 else next(strides) for extent in shape))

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


def _even_spacing(axes: list[tuple[Extent, Extent]]) -> Extent | None:
    """The one stride that steps through these (extent, stride) pairs, outermost first, if there is one."""
    for (_, outer), (extent, inner) in pairwise(axes):
        if outer != extent * inner:
            return None
    return axes[-1][1] if axes else 0
