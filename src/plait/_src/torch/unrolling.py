"""The program that runs a captured step over whole sequences."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from plait._src.base.errors import UnsupportedError
from plait._src.base.memos import cached_property
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.sizes import Atom
from plait._src.engine.ir.tables import Frame
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import BATCH, INDEX, NONE, Space, Type
from plait._src.engine.ir.value import Value
from plait._src.torch.autograd import Differentiable, Shapes
from plait._src.torch.lowering import lower
from plait._src.torch.operators.complex_numbers import Pair, parts_of
from plait._src.torch.operators.site import Context
from plait._src.torch.refusals import batch_size_error, mixing_error
from plait._src.torch.sizes import Sizes
from plait._src.torch.tensors import ELEMENT_TYPES, TORCH_TYPES, random_seed
from plait._src.torch.traces import BACKWARD, CUSTOM_GRADIENT, ORIGIN, Trace, ancestors, is_assertion, operator_of

_TIME = Space("time")


class Wiring(NamedTuple):
    """How a step's graph is joined into a loop, by the positions of its inputs and outputs."""

    frames: list[int]
    feedback: dict[int, int]
    """For each input that is a state, the output that the next step finds there."""
    every_step: list[int]
    last_step: list[int]


@functools.lru_cache(maxsize=16)
def _geometry(layout: Layout, symbols: tuple[tuple[Atom, int], ...]) -> Geometry:
    return Geometry(dict(symbols), {_TIME: layout})


def type_of(node: fx.Node, space: Space, sizes: Sizes) -> Type:
    example = node.meta["val"]
    if example.dtype not in ELEMENT_TYPES:
        message = f"the cell has a tensor of {example.dtype}, and Plait cannot compile that"
        raise UnsupportedError(message, at=node.meta[ORIGIN].location)
    return Type(ELEMENT_TYPES[example.dtype], space, sizes.shape_of(example))


class Loop:
    """A step's trace around a shift. It takes the trace's inputs: whole sequences for frames, and the first states."""

    def __init__(self, trace: Trace, wiring: Wiring, sizes: Sizes, reverse: bool, mixed_precision: bool) -> None:
        self._trace, self._wiring, self._sizes, self._build = trace, wiring, sizes, Builder()
        self._inputs: list[tuple[int, fx.Node]] = []
        self._draws = False
        feedback = {n: result for n, result in wiring.feedback.items() if trace.outputs[result] != trace.inputs[n]}
        self._handed_on = {result: n for n, result in wiring.feedback.items() if n not in feedback}
        every_step = [node for n in wiring.every_step for node in parts_of(trace.outputs[n])]
        last_step = [node for n in wiring.last_step if n not in self._handed_on for node in parts_of(trace.outputs[n])]
        successors = {
            old: new
            for n, result in feedback.items()
            for old, new in zip(parts_of(trace.inputs[n]), parts_of(trace.outputs[result]), strict=True)
        }
        roots = [*every_step, *last_step, *successors.values()]
        needed = ancestors([roots, list(filter(is_assertion, trace.graph.nodes))])
        self._check_rows([*every_step, *successors.values()])
        context = Context(self._build, _TIME, sizes, lambda: self._seed, mixed_precision)
        values = dict(zip(roots, self._unroll(needed, successors, roots, context, -1 if reverse else 1), strict=True))
        outputs = [values[node].broadcast_rows(_TIME) for node in every_step]
        finals = [self._final(node, values[node], 0 if reverse else -1) for node in last_step]
        checks = [assertion.checked() for assertion in context.assertions]
        sources = _sources([node for _, node in self._inputs], successors, [*every_step, *last_step])
        self._function = Differentiable(self._build.finish([*outputs, *finals, *checks]), len(checks), sources)
        self._dtypes = [TORCH_TYPES[type.dtype] for type in self._build.inputs]
        self._result_dtypes = [node.meta["val"].dtype for node in (*every_step, *last_step)]
        self._with_rows = list(map(self._has_rows, (*every_step, *last_step)))
        self._stacked = len(every_step)
        self._latest: tuple[object, Shapes] = None, ()

    def _has_rows(self, node: fx.Node) -> bool:
        example = node.meta["val"]
        return self._sizes.batch_axes(example) == [0] and self._sizes.is_batch(example.shape[0])

    def _check_rows(self, nodes: Sequence[fx.Node]) -> None:
        for node in nodes:
            if self._sizes.batch is not None and not self._has_rows(node):
                raise mixing_error(node.meta[ORIGIN].title, node.meta[ORIGIN].location)

    def _unroll(
        self,
        needed: set[fx.Node],
        successors: Mapping[fx.Node, fx.Node],
        roots: Sequence[fx.Node],
        context: Context,
        direction: int,
    ) -> list[Value]:
        build, arguments, declared = self._build, {}, {}
        for position, given in enumerate(self._trace.inputs):
            for node in filter(needed.__contains__, parts_of(given)):
                build.location = node.meta[ORIGIN].location
                arguments[node] = self._input(position, node)
                if node in successors:
                    declared[node] = build.declare(arguments[node].type.with_space(_TIME))
                    is_later = declared[node].has_frame(direction)
                    arguments[node] = is_later.select(declared[node].shift(direction), arguments[node])
        found = lower(self._trace.graph, arguments, roots, context, asserting=True)
        values = dict(zip(roots, found, strict=True))
        for node, declaration in declared.items():
            build.define(declaration, values[successors[node]].broadcast_rows(_TIME))
        return found

    def _input(self, position: int, node: fx.Node) -> Value:
        if position in self._wiring.frames or position in self._wiring.feedback:
            self._check_rows([node])
            space = _TIME if position in self._wiring.frames else BATCH
        elif self._sizes.batch_axes(node.meta["val"]):  # Its rows are in the user's order, and packed ones are not.
            raise batch_size_error(next(iter(node.users), node).meta[ORIGIN].location)
        else:
            space = NONE
        self._inputs.append((position, node))
        return self._build.input(type_of(node, space, self._sizes))

    @cached_property
    def _seed(self) -> Value:
        self._draws = True
        return self._build.input(Type(INDEX, NONE, ()))

    def _final(self, node: fx.Node, value: Value, step: int) -> Value:
        if value.space == NONE and not self._sizes.batch_axes(node.meta["val"]):
            return value
        self._check_rows([node])
        return value.broadcast_rows(_TIME).gather_rows(Frame(_TIME, step))

    def _shapes(self, geometry: Geometry, leading: tuple[int, ...]) -> Shapes:
        """Those in which PyTorch is given the program's results. A view would be one more node for its autograd."""
        key, known = self._latest
        if key == (geometry, leading):
            return known
        program = self._function.program
        shapes: list[tuple[int, ...] | None] = [None] * len(program.outputs)
        for n, has_rows in enumerate(self._with_rows):
            rows, *shape = geometry.array_shape(program[program.outputs[n]].type)
            if has_rows:
                shapes[n] = (*leading, *shape[1:]) if n < self._stacked else (rows, *shape[1:])
            elif n >= self._stacked:
                shapes[n] = tuple(shape)
        self._latest = (geometry, leading), shapes
        return shapes

    def __call__(
        self, tensors: Sequence[Tensor], layout: Layout, leading: tuple[int, ...], symbols: tuple[tuple[Atom, int], ...]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The outputs of every step, whose first axes are `leading` in place of the rows, and those of the last."""
        trace, wiring, geometry = self._trace, self._wiring, _geometry(layout, symbols)
        inputs = []
        for (position, node), dtype in zip(self._inputs, self._dtypes, strict=False):
            x, given = tensors[position], trace.inputs[position]
            if given is not node:
                x = x.real if node is given.real else x.imag
            inputs.append(x if x.dtype is dtype else x.to(dtype))
        if self._draws:
            inputs.append(random_seed())
        found, _ = self._function(inputs, geometry, self._shapes(geometry, leading))
        parts = iter([x if x.dtype is to else x.to(to) for x, to in zip(found, self._result_dtypes, strict=False)])

        def take(n: int) -> Tensor:
            return torch.complex(next(parts), next(parts)) if isinstance(trace.outputs[n], Pair) else next(parts)

        outputs = list(map(take, wiring.every_step))
        return outputs, [tensors[self._handed_on[n]] if n in self._handed_on else take(n) for n in wiring.last_step]


def _sources(
    inputs: Sequence[fx.Node], successors: Mapping[fx.Node, fx.Node], outputs: Sequence[fx.Node]
) -> list[set[int]]:
    """For each output, the positions of the inputs that autograd would reach from it."""

    def operands(node: fx.Node) -> list[fx.Node]:
        arguments: Any = node.args
        if node in successors:
            return [successors[node]]
        if node.target is CUSTOM_GRADIENT:
            gradients = node.meta[BACKWARD].gradients(arguments[0])
            return [source for source, gradient in zip(arguments[2], gradients, strict=True) if gradient is not None]
        is_whole = isinstance(node.meta["val"], Tensor) and not node.meta["val"].is_floating_point()
        return [] if is_whole or operator_of(node) == "detach" else node.all_input_nodes

    reached = [set(postorder([node], operands)) if node.meta["val"].is_floating_point() else set() for node in outputs]
    real = [(n, node) for n, node in enumerate(inputs) if node.meta["val"].is_floating_point()]
    return [{n for n, node in real if node in nodes} for nodes in reached]
