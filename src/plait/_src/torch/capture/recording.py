"""Recording the operators that PyTorch's dispatcher runs, with a `detach` wherever autograd would not follow."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses import FakeTensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from plait._src.base.errors import UnsupportedError
from plait._src.torch.refusals import branching_error
from plait._src.torch.tensors import outside_transforms
from plait._src.torch.traces import (
    ASSERTIONS,
    CUSTOM_GRADIENT,
    ORIGIN,
    STRAIGHT_THROUGH,
    Origin,
    Trace,
    name_of,
    operator_of,
)

aten = torch.ops.aten

_READING_DATA = ("_local_scalar_dense", "item", "is_nonzero", "equal", "allclose")


def blank_like(example: Tensor) -> Tensor:
    """A contiguous tensor on the CPU, so that no device's own kernels are recorded."""
    return torch.empty(example.shape, dtype=example.dtype, device="cpu")


class Recorder(TorchDispatchMode):
    """Adds a node for each operator, with a copy of `meta`."""

    def __init__(self, origin: Origin) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph, self.meta = fx.Graph(), {ORIGIN: origin}
        self.inputs: list[fx.Node] = []
        self.tensors: list[Tensor] = []
        """All that have a node, kept so that their ids stay their own."""
        self.nodes: dict[int, fx.Node] = {}
        self._detached: set[int] = set()
        self._unwatched_views: set[int] = set()

    def add_input(self, x: Tensor) -> fx.Node:
        self.inputs.append(node := self.graph.placeholder("x"))
        node.meta.update(self.meta, val=x)
        return self.bind(x, node)

    def add(self, target: Any, args: Sequence[Any], example: Any, kwargs: Mapping[str, Any] | None = None) -> fx.Node:
        node = self.graph.call_function(target, tuple(args), dict(kwargs or {}))
        node.meta.update(self.meta, val=example)
        return node

    def bind(self, x: Tensor, node: fx.Node) -> fx.Node:
        self.tensors.append(x)
        self.nodes[id(x)] = node
        return node

    def node_of(self, x: Tensor) -> fx.Node:
        if id(x) in self.nodes:
            return self.nodes[id(x)]
        data = x.constant if isinstance(x, FakeTensor) else x
        if data is None or data.requires_grad:
            raise UnsupportedError(
                f"{self.meta[ORIGIN].title} reads a tensor that is not among its arguments",
                at=self.meta[ORIGIN].location,
            )
        return self.bind(x, self.add(aten.lift_fresh_copy.default, [data], x))

    def operand(self, x: Tensor) -> fx.Node:
        """Autograd detaches what it saves, and attaches it again to use it. So only a use shows a true `detach`."""
        node = self.node_of(x)
        is_cut_off = not torch.is_grad_enabled() or (id(x) in self._detached and x.grad_fn is None)
        if is_cut_off and (x.is_floating_point() or x.is_complex()):
            return self.add(aten.detach.default, [node], x)
        return node

    def finish(self, outputs: Sequence[Any]) -> Trace:
        return Trace(self.graph, self.inputs, tree_map_only(Tensor, self.operand, list(outputs)))

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs, name, at = dict(kwargs or {}), name_of(op), self.meta[ORIGIN].location
        if name in _READING_DATA:
            raise branching_error(at)
        if kwargs.get("device") is not None:
            kwargs["device"] = torch.device("cpu")
        is_new_data = name in ("lift_fresh", "lift_fresh_copy") and not isinstance(args[0], FakeTensor)
        if is_new_data and not args[0].is_cpu:  # `torch.tensor` has already put it on its device.
            with outside_transforms():
                args = [args[0].cpu()]
        result = op(*args, **kwargs)
        results = [x for x in tree_leaves(result) if isinstance(x, Tensor)]
        if not (results or op._schema.is_mutable or name in ASSERTIONS):
            return result
        if any(free_unbacked_symbols(x.shape) for x in results):
            raise UnsupportedError(
                f"the cell uses {self.meta[ORIGIN].title} here to make a tensor whose size depends on the data",
                at=at,
                hint="Keep the size, and mask with torch.where.",
            )
        if op is aten.detach.default:
            source = self.node_of(args[0])
            # Functions such as `zeros` detach their results too, and those may be given a gradient by a write.
            if source.op == "placeholder" or source.target is CUSTOM_GRADIENT or source.all_input_nodes:
                self._detached.add(id(result))
            node = self.add(aten.alias.default, [source], result)
        elif is_new_data:
            node = self.add(aten.lift_fresh_copy.default, args, result)
        else:
            node = self._add_call(op, args, kwargs, result)
        if op.is_view and self._hides_writes(op, args[0]):
            self._unwatched_views.update(map(id, results))
        if isinstance(result, Tensor):
            self.bind(result, node)
        else:
            for position, x in enumerate(result or ()):
                if x is not None:
                    self.bind(x, self.add(operator.getitem, [node, position], x))
        return result

    def _add_call(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> fx.Node:
        parameters = op._schema.arguments
        given = {**dict(zip((x.name for x in parameters), args, strict=False)), **kwargs}
        written = [given.get(x.name) for x in parameters if x.alias_info and x.alias_info.is_write]
        tensors = [x for x in tree_leaves(written) if x is not None]
        targets = {id(x): self._target(x) for x in tensors}
        unseen = [x for x in tensors if x.requires_grad and not torch.is_grad_enabled()]
        before = [self.add(aten.clone.default, [targets[id(x)]], x) for x in unseen]
        operands = tree_map_only(Tensor, lambda x: targets.get(id(x)) or self.operand(x), (args, kwargs))
        node = self.add(op, operands[0], result, operands[1])
        for x, old in zip(unseen, before, strict=True):
            new = self.add(STRAIGHT_THROUGH, [targets[id(x)], old], x)
            self.add(aten.copy_.default, [targets[id(x)], new], x)
        return node

    def _hides_writes(self, op: Any, x: Tensor) -> bool:
        """Whether a write to this view of `x` would change a tensor that has a gradient, unknown to autograd."""
        is_cut_off = op is aten.detach.default or not torch.is_grad_enabled()
        return (x.requires_grad and is_cut_off) or (id(x) in self._unwatched_views and x.grad_fn is None)

    def _target(self, x: Tensor) -> fx.Node:
        if id(x) in self._unwatched_views and x.grad_fn is None:
            raise UnsupportedError(
                "the cell changes a tensor in place where autograd does not see it",
                at=self.meta[ORIGIN].location,
                hint="To pass the gradient straight through, write old + (new - old).detach().",
            )
        return self.node_of(x)


def record(function: Callable[..., Sequence[Any]], examples: Sequence[Tensor], origin: Origin) -> Trace:
    recorder, inputs = Recorder(origin), list(map(blank_like, examples))
    for x in inputs:
        recorder.add_input(x)
    with recorder:
        outputs = function(*inputs)
    return recorder.finish(outputs)


def without_writes(trace: Trace, origin: Origin) -> tuple[Trace, dict[int, fx.Node]]:
    """The same with no operator that works in place, and the new values of the inputs that it wrote to."""
    calls = [node for node in trace.graph.nodes if node.op == "call_function"]
    if not any(map(_writes, calls)):
        return trace, {}
    recorder = Recorder(origin)

    def replay(*inputs: Tensor) -> Any:
        values = dict(zip(trace.inputs, inputs, strict=True))
        for node in calls:
            recorder.meta = node.meta
            args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            try:
                values[node] = node.target(*args, **kwargs)
            except RuntimeError as error:  # PyTorch has no pure form of this operator.
                raise _write_error(node) from error
        recorder.meta = {ORIGIN: recorder.meta[ORIGIN]}
        return list(fx.map_arg(trace.outputs, values.__getitem__))

    inputs = [blank_like(node.meta["val"]) for node in trace.inputs]
    for x in inputs:
        recorder.add_input(x)
    with recorder:
        outputs = torch.func.functionalize(replay)(*inputs)
    pure, updates = recorder.finish(outputs), {}
    for node in filter(_writes, pure.graph.nodes):
        if operator_of(node) != "copy_" or node.args[0] not in pure.inputs:
            raise _write_error(node)
        updates[pure.inputs.index(node.args[0])] = node.args[1]
    return pure, updates


def _write_error(node: fx.Node) -> UnsupportedError:
    at, title = node.meta[ORIGIN]
    return UnsupportedError(f"the cell uses {title} to write in place, which cannot be captured", at=at)


def _writes(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
