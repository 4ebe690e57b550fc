"""Rewriting a graph in the operators that have rules, on real numbers.

Any other operator is computed by PyTorch's decomposition. That may have another derivative at a kink, or a NaN in a
tail, so the gradient is PyTorch's own formula. What cannot be rewritten stays, and is refused if it is ever needed.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._C import DispatchKey
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from plait._src.base.errors import PlaitError
from plait._src.torch.capture.gradients import record_formula
from plait._src.torch.capture.recording import record, without_writes
from plait._src.torch.operators import RULES, TAKING_FORMULAS
from plait._src.torch.operators.complex_numbers import COMPLEX_RULES, Pair
from plait._src.torch.traces import (
    BACKWARD,
    CUSTOM_GRADIENT,
    ORIGIN,
    Backward,
    Origin,
    Trace,
    ancestors,
    is_assertion,
    no_gradient,
    operator_of,
)

aten = torch.ops.aten

_TAKING_ONLY_A_SHAPE = ("full_like", "empty_like", "rand_like", "randn_like", "fill", "copy")
_WITHOUT_KINKS = {
    *("", "getitem", "view", "_unsafe_view", "squeeze", "unsqueeze", "expand", "permute", "repeat", "flip", "roll"),
    *("slice", "select", "split_with_sizes", "cat", "diagonal", "unfold", "slice_scatter", "select_scatter"),
    *("constant_pad_nd", "copy", "_to_copy", "empty", "full", "full_like", "fill", "scalar_tensor", "arange"),
    *("add", "sub", "neg", "mul", "sum", "mean", "mm", "bmm", "addmm", "where", "index", "index_put", "gather"),
}
"""A decomposition into these is a polynomial, which has only one derivative."""


class Expansion:
    """The graph under construction. The value of a node is a node, a `Pair` of them, or a list of either."""

    def __init__(self) -> None:
        self.graph = fx.Graph()
        self._varying: set[fx.Node] = set()
        """The nodes that may have a derivative."""
        self._in_progress: list[Any] = []
        """The operators that are being decomposed."""

    def add_input(self, original: fx.Node, varies: bool = False) -> Any:
        example, origin = original.meta["val"], original.meta[ORIGIN]
        parts = [example.real, example.imag] if example.is_complex() else [example]
        nodes = [self.graph.placeholder("x") for _ in parts]
        for node, part in zip(nodes, parts, strict=True):
            node.meta.update({ORIGIN: origin, "val": part})
        if varies and parts[0].is_floating_point():
            self._varying.update(nodes)
        return Pair(*nodes) if example.is_complex() else nodes[0]

    def inline(self, graph: fx.Graph, known: Mapping[fx.Node, Any], outputs: Sequence[Any]) -> list[Any]:
        """Copy what the outputs and the assertions need, beyond the nodes whose values are known."""
        values, needed = dict(known), ancestors([outputs, list(filter(is_assertion, graph.nodes))], known)
        for node in graph.nodes:
            if node in needed and node not in known:
                args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
                values[node] = self._expand(node, args, kwargs)
        return list(fx.map_arg(outputs, values.__getitem__))

    def _expand(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        name = operator_of(node)
        if node.target is operator.getitem:
            return args[0][args[1]]
        if name in ("alias", "clone"):
            return args[0]
        if node.target is CUSTOM_GRADIENT:
            mark = self._copy(node, args, kwargs)
            mark.meta[BACKWARD] = _expanded(node.meta[BACKWARD])
            return mark
        if _is_complex(node, args, kwargs):
            return self._on_complex_numbers(node, args, kwargs)
        if name in _TAKING_ONLY_A_SHAPE:  # Such as the seed of a gradient, which is like a sum over the batch.
            example = args[0].meta["val"]
            args = self._add(aten.empty.memory_format, [example.shape], {}, example, node.meta[ORIGIN]), *args[1:]
        last = next(iter(reversed(self.graph.nodes)), None)
        value = self._copy(node, args, kwargs) if name in RULES else self._decomposed(node, args, kwargs)
        varies = not self._varying.isdisjoint(x for x in tree_leaves((args, kwargs)) if isinstance(x, fx.Node))
        if varies and not self._in_progress and self._needs_formula(node, last):
            return self._with_formula(node, args, kwargs, value)
        return value

    def _add(self, target: Any, args: Any, kwargs: Any, example: Any, origin: Origin) -> fx.Node:
        node = self.graph.call_function(target, tuple(args), dict(kwargs))
        node.meta.update({ORIGIN: origin, "val": example})
        is_real = not isinstance(example, Tensor) or example.is_floating_point()
        if is_real and target is not aten.detach.default and not self._varying.isdisjoint(node.all_input_nodes):
            self._varying.add(node)
        return node

    def _copy(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        example, origin = node.meta["val"], node.meta[ORIGIN]
        copy = self._add(node.target, args, kwargs, example, origin)
        if not isinstance(example, list | tuple):
            return self._in_parts(copy)
        return [self._in_parts(self._add(operator.getitem, [copy, n], {}, x, origin)) for n, x in enumerate(example)]

    def _in_parts(self, node: fx.Node) -> Any:
        """A node that is still complex will be refused. What reads it expects a pair all the same."""
        example, origin = node.meta["val"], node.meta[ORIGIN]
        if example is None or not example.is_complex():
            return node
        return Pair(*(self._add(operator.getitem, [node, n], {}, example.real, origin) for n in range(2)))

    def _on_complex_numbers(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        if (rule := COMPLEX_RULES.get(operator_of(node))) is None:
            return self._decomposed(node, args, kwargs)
        example = node.meta["val"]
        return self._through(lambda *x, **options: rule(node.target, example, *x, **options), node, args, kwargs)

    def _decomposed(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        function = None if node.target in self._in_progress else _decomposition(node.target)
        if function is None:
            return self._copy(node, args, kwargs)
        self._in_progress.append(node.target)
        try:
            return self._through(function, node, args, kwargs, whole_pairs=True)
        except Exception:  # It reads the data, or covers only some of the operator's arguments.
            return self._copy(node, args, kwargs)
        finally:
            self._in_progress.pop()

    def _through(self, function: Any, node: fx.Node, args: Any, kwargs: Any, whole_pairs: bool = False) -> Any:
        """The value that a function of tensors gives for these arguments."""
        call, operands = _on_operands(function, args, kwargs, whole_pairs)
        origin = node.meta[ORIGIN]
        trace, _ = without_writes(record(call, list(map(_example, operands)), origin), origin)
        results = self.inline(trace.graph, dict(zip(trace.inputs, operands, strict=True)), trace.outputs)
        return results if isinstance(node.meta["val"], list | tuple) else results[0]

    def _needs_formula(self, node: fx.Node, last: fx.Node | None) -> bool:
        """The nodes after `last` compute its value."""
        if "::" in operator_of(node):
            return False
        if not any(x is not None and x.is_floating_point() for x in tree_leaves(node.meta["val"])):
            return False
        if operator_of(node) in RULES:
            return operator_of(node) in TAKING_FORMULAS
        for new in reversed(self.graph.nodes):
            if new is last:
                return False
            if operator_of(new) not in _WITHOUT_KINKS:
                return True
        return False

    def _with_formula(self, node: fx.Node, args: Any, kwargs: Any, value: Any) -> Any:
        call, operands = _on_operands(node.target, args, kwargs)
        origin = node.meta[ORIGIN]
        try:
            trace = record_formula(call, list(map(_example, operands)), [x in self._varying for x in operands], origin)
        except (PlaitError, RuntimeError):
            results = [self._without_gradient(x, operands, origin) for x in tree_leaves(value)]
        else:
            known = dict(zip(trace.inputs, operands, strict=True))
            known.update((x, value) for x in trace.graph.nodes if x.target is node.target)
            self._in_progress.append(None)
            results = self.inline(trace.graph, known, trace.outputs)
            self._in_progress.pop()
        return results if isinstance(value, list) else results[0]

    def _without_gradient(self, result: fx.Node | None, operands: list[fx.Node], origin: Origin) -> fx.Node | None:
        return result and self._add(no_gradient, [result, operands], {}, result.meta["val"], origin)


def _expanded(backward: Backward) -> Backward:
    expansion, trace = Expansion(), backward.trace
    inputs = list(map(expansion.add_input, trace.inputs))
    outputs = expansion.inline(trace.graph, dict(zip(trace.inputs, inputs, strict=True)), trace.outputs)
    return backward._replace(trace=Trace(expansion.graph, inputs, outputs))


def _is_pair(x: object) -> bool:
    return isinstance(x, Pair)


def _is_complex(node: fx.Node, args: Any, kwargs: Any) -> bool:
    results = [x for x in tree_leaves(node.meta["val"]) if x is not None]
    return any(x.is_complex() for x in results) or any(map(_is_pair, tree_leaves((args, kwargs), _is_pair)))


def _example(operand: Any) -> Tensor:
    return torch.complex(*map(_example, operand)) if _is_pair(operand) else operand.meta["val"]


def _on_operands(
    function: Any, args: Any, kwargs: Any, whole_pairs: bool = False
) -> tuple[Callable[..., list[Any]], list[Any]]:
    """The call as a function from a tensor for each of its operands to a list of results, and those operands."""
    leaves, structure = tree_flatten((args, kwargs), _is_pair if whole_pairs else None)
    places = [n for n, x in enumerate(leaves) if isinstance(x, fx.Node | Pair)]

    def call(*tensors: Tensor) -> list[Any]:
        given = dict(zip(places, tensors, strict=True))
        args, kwargs = tree_unflatten([given.get(n, x) for n, x in enumerate(leaves)], structure)
        result = function(*args, **kwargs)
        if result is NotImplemented:
            raise NotImplementedError
        return list(result) if isinstance(result, list | tuple) and not _is_pair(result) else [result]

    return call, [leaves[n] for n in places]


def _decomposition(op: Any) -> Callable[..., Any] | None:
    if op.namespace == "prims":
        return getattr(op, "impl_aten", None)
    if op in decomposition_table:
        return decomposition_table[op]
    if op.has_kernel_for_dispatch_key(DispatchKey.CompositeImplicitAutograd):
        return op.decompose
    if op.namespace == "aten" or not torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU"):
        return None
    kernel = torch.library.get_kernel(op, "CPU")
    if ".py:" not in repr(kernel):  # Native code would read the data that the recorded tensors do not have.
        return None
    return lambda *args, **kwargs: kernel.call_boxed(torch._C.DispatchKeySet(DispatchKey.CPU), *args, **kwargs)
