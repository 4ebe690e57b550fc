"""The tasks that work on one small matrix after another, where each row has a stack of its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.tasks import Call
from plait._src.engine.ir.primitives.base import Primitive
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.sizes import Extent, Shape, row_major_strides, volume


@dataclass(eq=False)
class StackTask(Call):
    """Each access has strides (between matrices, between their rows, between columns), and at most one map of rows.

    A row has `groups` matrices. Those of the first operand are `height` by `depth`, and the result's are `width` wide.
    """

    primitive: Primitive
    groups: Extent
    height: Extent
    depth: Extent
    width: Extent

    reads_views: ClassVar[bool] = True
    """If not, its operands are contiguous."""

    @staticmethod
    def can_read(position: int, strides: Shape) -> bool:
        return True

    @property
    def work(self) -> Extent:
        return self.groups * self.height * self.depth * self.width


_TASKS: dict[type[Primitive], type[StackTask]] = {}

Finder: TypeAlias = Callable[[int], Access | None]
"""Where a node's elements lie, with a stride for each axis, if it is only a view of a buffer."""


def stack_task_type(program: Program, number: int) -> type[StackTask] | None:
    """None if the node is not for a task of this kind."""
    return _TASKS.get(type(program[number].primitive))


def select_stack_task(
    program: Program, number: int, result: Buffer, find: Finder, copy: Callable[[int], Buffer]
) -> StackTask:
    node, task = program[number], stack_task_type(program, number)
    assert task is not None
    operands = []
    for position, operand in enumerate(node.operands):
        found = find(operand)
        if found is None or len(found.path) > 1 or not task.can_read(position, found.strides):
            found = copy(operand).whole()
        operands.append(found if task.reads_views else _as_stack(found, program[operand].type.shape))
    sizes = *_stack_shape(program[node.operands[0]].type.shape), node.type.shape[-1]
    written = _as_stack(result.whole(), node.type.shape)
    return task(node.type.space, node.location, written, operands, node.primitive, *sizes)


def _stack_shape(shape: Shape) -> Shape:
    return shape if len(shape) == 3 else (volume(shape[:-1]), 1, shape[-1])


def _as_stack(contiguous: Access, shape: Shape) -> Access:
    return contiguous.with_strides(row_major_strides(_stack_shape(shape)))
