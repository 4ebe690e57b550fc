"""Replacing chosen operations of a model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

from plait._src.base.arguments import check_callback
from plait._src.base.errors import ArgumentError, GraphError, entry_point
from plait._src.engine.ir.traversal import postorder
from plait._src.model.graph.cloning import CloneMethod, clone_graph, make_block
from plait._src.model.graph.facts import node_of
from plait._src.model.graph.function import Function, as_variables, function_of
from plait._src.model.graph.inference import infer_graph
from plait._src.model.graph.node import Block, Node, leaves_under, nodes_under, producers
from plait._src.model.graph.operation import Combine
from plait._src.model.graph.search import depth_first_search
from plait._src.model.graph.variable import Variable


@entry_point
def convert(
    root_func: Function,
    filter: Callable[[Any], object],
    converter: Callable[[Function], Function | Variable | Sequence[Function | Variable]],
) -> Function:
    """A copy of a model in which chosen operations are replaced.

    Blocks are searched too. The copy has the model's own inputs and parameters. If nothing matches, the result is
    the model itself.

    Args:
        root_func: The model.
        filter: Called with each of its functions and variables, and true for the functions to replace.
        converter: Called with each of those, to make its replacement, usually from its `inputs`. That must have as
            many outputs.

    Example:
        >>> model = 10 * P.relu(P.input_variable(2))
        >>> is_relu = lambda part: isinstance(part, P.Function) and part.op_name == "ReLU"
        >>> P.misc.convert(model, is_relu, lambda relu: P.abs(relu.inputs[0])).eval([[-1, 2]]).tolist()
        [[10.0, 20.0]]
    """
    if not isinstance(root_func, Function):
        raise ArgumentError(f"only a Function can be converted, not {type(root_func).__name__}")
    check_callback(filter, "filter")
    found = [node_of(x) for x in depth_first_search(root_func, filter, -1) if isinstance(x, Function)]
    chosen = [node for node in found if not isinstance(node.operation, Combine)]
    if not chosen:
        return root_func
    check_callback(converter, "converter")
    shared = {x: x for x in leaves_under(node_of(root_func)) if x.is_input}
    root, copies = clone_graph(node_of(root_func), CloneMethod.share, shared)
    root = _Conversion(root, {node_of(copies[node.outputs[0]]) for node in chosen}, converter).run()
    infer_graph(root.outputs)
    return function_of(root)


class _Conversion:
    """Of one graph or block, in place."""

    def __init__(self, root: Node, chosen: Collection[Node | None], converter: Callable[[Function], Any]) -> None:
        self._chosen, self._converter, self._nodes = chosen, converter, nodes_under(root)
        self._root, self._ends = root, Node(Combine(), root.outputs, root.name)
        self._known: set[Node] = set()
        self._readers: defaultdict[Variable, list[Node]] = defaultdict(list)
        self._adopt(self._ends)

    def run(self) -> Node:
        """The new root."""
        for original in self._nodes:
            node = original
            if isinstance(block := node.operation, Block):
                body = _Conversion(block.body, self._chosen, self._converter).run()
                node = make_block(body, node.bindings, block.name, node.name)
                node.location, node.custom_attributes = original.location, original.custom_attributes
                self._replace(original, tuple(node.outputs))
            if original in self._chosen:
                self._replace(node, as_variables(self._converter(node.function)))
        outputs = self._ends.outputs
        last = self._root if isinstance(self._root.operation, Combine) else node_of(outputs[0])
        return last if last is not None and last.outputs == outputs else self._ends

    def _replace(self, node: Node, results: tuple[Variable, ...]) -> None:
        if len(results) != len(node.outputs):
            raise GraphError(
                f"the converter gave {len(results)} outputs for {node.operation.title}, which has {len(node.outputs)}",
                at=node.location,
            )
        # The replacement joins the readers only afterwards, so it may be computed from the node that it replaces.
        new = dict(zip(node.outputs, results, strict=True))
        for reader in [reader for output in node.outputs for reader in self._readers.pop(output, ())]:
            reader.connect([new.get(x, x) for x in reader.inputs])
            for result in results:
                self._readers[result].append(reader)
        for result in results:
            if (maker := node_of(result)) is not None:
                self._adopt(maker)

    def _adopt(self, root: Node) -> None:
        for node in postorder([root], lambda node: [x for x in producers(node) if x not in self._known]):
            self._known.add(node)
            for x in node.inputs:
                self._readers[x].append(node)
