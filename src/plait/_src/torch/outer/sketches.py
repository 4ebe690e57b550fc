"""The loop that a sketch describes."""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, fx

from plait._src.torch.capture.inner_graphs import call_graph, keep_graph
from plait._src.torch.looping import mixed_precision, run_loop
from plait._src.torch.outer import marks


class SketchedLoop:
    """A function of the sketch's operands, which are tensors and numbers."""

    def __init__(self, sketch: fx.GraphModule) -> None:
        operands = list(sketch.graph.find_nodes(op="placeholder"))
        (mark,) = sketch.graph.find_nodes(op="call_function", target=marks.loop)
        frames, initial, self._reverse, _, _, self._dtypes = mark.args
        self._frames = [operands.index(x) for x in frames]
        self._initial = [operands.index(x) for x in initial]
        self._steps = [_Step(sketch, x) for x in sketch.graph.find_nodes(op="call_function", target=marks.begin_step)]
        """The last is the ordinary step. One before it is the first step, where that is unlike the others."""
        self.code = "".join(step.code for step in self._steps)
        # Captures are kept by the code of the cell, so those of all compiled loops would crowd each other out.
        self._cell_code = _cell_of(0, [], 0, []).__code__.replace(co_name=f"cell_{self._steps[-1].number}")

    def run(self, operands: Sequence[Any]) -> list[Tensor]:
        """The outputs at all steps, and then the final state."""
        frames, initial = (tuple(operands[n] for n in positions) for positions in (self._frames, self._initial))
        first, later = self._steps[0], self._steps[-1]
        for_first, for_later = first.chosen(operands, has_data=True), later.chosen(operands, has_data=True)
        cell = _cell_of(first.number, [*initial, *for_first], later.number, for_later)
        cell = types.FunctionType(self._cell_code, globals(), closure=cell.__closure__)
        outputs, state = run_loop(cell, frames, initial if len(self._steps) == 1 else None, self._reverse, True)
        if len(frames[0]) == 1:  # PyTorch may have taken that step, and saved its results where a compiler will write.
            state = [x.clone() for x in state]
        return [x.to(dtype) for x, dtype in zip([*outputs, *state], self._dtypes, strict=True)]

    def outline(self, operands: Sequence[Any]) -> list[Tensor]:
        """What `run` returns, for operands without data. Each kind of step is taken once."""
        frames, state = ([operands[n] for n in positions] for positions in (self._frames, self._initial))
        with mixed_precision(frames + state), torch.no_grad():
            for step in self._steps:
                arguments = [x.new_empty(x.shape[1:]) for x in frames] + [x.new_empty(x.shape) for x in state]
                outputs, state = call_graph(step.number, *arguments, *step.chosen(operands, has_data=False))
        shapes = [(frames[0].size(0), *x.shape) for x in outputs] + [x.shape for x in state]
        examples = zip([*outputs, *state], shapes, self._dtypes, strict=True)
        return [x.new_empty(shape, dtype=dtype) for x, shape, dtype in examples]


def _cell_of(first: int, for_first: list[Any], later: int, for_later: list[Any]) -> Callable[..., Any]:
    def cell(x: tuple[Tensor, ...], state: tuple[Tensor, ...] | None) -> Any:
        if state is None:
            return call_graph(first, *x, *for_first)
        return call_graph(later, *x, *state, *for_later)

    return cell


class _Step:
    """The graph from a mark to the next. It takes the frames, the state, and the sketch's operands at `operands`."""

    def __init__(self, sketch: fx.GraphModule, begin: fx.Node) -> None:
        nodes = [begin.next]
        while nodes[-1].target is not marks.end_step:
            nodes.append(nodes[-1].next)
        self._graph = fx.Graph()
        self._copies: dict[fx.Node, Any] = {}
        self._sizes: dict[Any, tuple[fx.Node, int]] = {}
        """For each symbolic size, an input that has it, and the axis."""
        self._operands = list(sketch.graph.find_nodes(op="placeholder"))
        self.operands: list[int] = []
        self.floats: dict[int, float] = {}
        """Dynamo passes a Python number that varies in a tensor. By the positions of those, an example of each."""

        arguments = [self._add_input(x) for x in begin.meta["example_value"]]
        for item in begin.users:
            self._copies[item] = arguments[cast(int, item.args[1])]
        for node in nodes:
            for x in node.all_input_nodes:
                if x.op == "placeholder" and isinstance(x.meta["example_value"], Tensor) and node.target != "item":
                    self._copy(x)
        for node in nodes[:-1]:
            self._copy(node)
        results: Any = fx.map_arg(nodes[-1].args, self._copy)
        self._graph.output(tuple(map(tuple, results)))
        module = fx.GraphModule(sketch, self._graph)
        self.number, self.code = keep_graph(module), module.code
        del self._copies, self._operands, self._sizes  # They would keep all of Dynamo's graph alive.

    def chosen(self, operands: Sequence[Any], has_data: bool) -> list[Any]:
        """What the graph takes after the state."""
        chosen = [operands[n] for n in self.operands]
        for position, example in self.floats.items():
            chosen[position] = chosen[position].item() if has_data else example
        return chosen

    def _add_input(self, example: Any) -> fx.Node:
        inputs = self._graph.find_nodes(op="placeholder")
        with self._graph.inserting_after(inputs[-1]) if inputs else self._graph.inserting_before():
            node = self._graph.placeholder(f"input_{len(inputs)}")
        for axis, size in enumerate(example.shape if isinstance(example, Tensor) else ()):
            if isinstance(size, torch.SymInt):
                self._sizes.setdefault(size.node.expr, (node, axis))
        return node

    def _copy(self, node: fx.Node) -> Any:
        if node not in self._copies:
            self._copies[node] = self._new_copy(node)
        return self._copies[node]

    def _new_copy(self, node: fx.Node) -> Any:
        example: Any = node.meta.get("example_value")
        if isinstance(example, torch.SymInt):
            # Dynamo hands sizes in as numbers, and a capture would be good for only one value of those.
            if example.node.expr.is_Integer:
                return int(example.node.expr)
            if example.node.expr in self._sizes:
                return self._graph.call_method("size", self._sizes[example.node.expr])
        if node.op == "placeholder":
            self.operands.append(self._operands.index(node))
            return self._add_input(example)
        if node.target == "item" and (source := node.all_input_nodes[0]).op == "placeholder":
            self.operands.append(self._operands.index(source))
            self.floats[len(self.operands) - 1] = example.node.hint if isinstance(example, torch.SymFloat) else example  # type: ignore[assignment]
            return self._add_input(example)
        copy = self._graph.node_copy(node, self._copy)
        copy.meta = {"stack_trace": node.stack_trace}
        return copy
