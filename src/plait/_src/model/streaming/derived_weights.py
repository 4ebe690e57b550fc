"""Matrices that a program makes of its weights, such as a convolution's taps or two gates side by side.

For a frame or two, making them would cost several times as much as multiplying by them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait._src.engine.backends.stores import Store
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.primitives.products import Product
from plait._src.engine.ir.primitives.shapes import Reshape, Slice, Transpose
from plait._src.engine.ir.primitives.sources import Input
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import Copier
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import NONE
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.executable import Executable
from plait._src.engine.runtime.stages import spaces_in


class DerivedWeights:
    """`program` takes them, from `stores`, after the original's inputs. `inputs` has None in the places of data."""

    def __init__(self, original: Program, inputs: Sequence[Any]) -> None:
        matrices = dict.fromkeys(node.operands[1] for node in original.nodes if isinstance(node.primitive, Product))
        derived = [n for n in matrices if not _lies_ready(original, n) and _is_steady(original, n, inputs)]
        build = Builder(original.inputs)
        given = {number: build.input(original[number].type) for number in derived}
        self.program = Copier(original, build).run(lambda _, number: given.get(number)).finish()
        self.stores = [Store.filled(Geometry().sizes(x.shape), x.dtype) for x in given.values()]
        extraction, positions = _extracted(original, derived)
        self._sources: list[Store] = [inputs[position] for position in positions]
        self._derive, self._mark = Executable(extraction), object()

    def refresh(self) -> None:
        """A store forgets the mark, with its packed copies, when it changes. One that is shared keeps none."""
        for source in self._sources:
            if self._mark not in (source.packed() or ()):
                break
        else:
            return
        memos = [source.packed() for source in self._sources]
        for store, matrix in zip(self.stores, self._derive(self._sources, Geometry())[0], strict=True):
            store.write(matrix[0])
        for memo in memos:
            if memo is not None:
                memo[self._mark] = 0


def _extracted(program: Program, outputs: list[int]) -> tuple[Program, list[int]]:
    """The program for just these nodes, and the former positions of its inputs."""
    build, positions = Builder(), []
    values: dict[int, Value] = {}
    for number in postorder(outputs, program.operands):
        node = program[number]
        with build.at(node.location):
            if isinstance(node.primitive, Input):
                positions.append(node.primitive.position)
                values[number] = build.input(node.type)
            else:
                values[number] = build.apply(node.primitive, *(values[n] for n in node.operands))
    return build.finish([values[number] for number in outputs]), positions


def _lies_ready(program: Program, number: int) -> bool:
    """Whether it is an input, or a part of a matrix that is one. A product reads those where they are."""
    node = program[number]
    while isinstance(node.primitive, Reshape | Slice | Transpose):
        operand = program[node.operands[0]]
        if not isinstance(node.primitive, Reshape) and sum(size != 1 for size in operand.type.shape) > 2:
            return False
        node = operand
    return isinstance(node.primitive, Input)


def _is_steady(program: Program, number: int, inputs: Sequence[Any]) -> bool:
    """Whether it follows from stores alone: from no data, no size of a call, and no user's function."""
    nodes = tuple(program[n] for n in postorder([number], program.operands))
    read = [inputs[node.primitive.position] for node in nodes if isinstance(node.primitive, Input)]
    has_free_dimensions = not all(isinstance(size, int) for x in program.inputs for size in x.shape)
    if has_free_dimensions or not all(node.type.is_dense for node in nodes):
        return False
    return set(spaces_in(nodes)) == {NONE} and {type(given) for given in read} == {Store}
