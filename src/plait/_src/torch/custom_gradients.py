"""A recorded backward pass as the gradient of a value in the IR."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from torch import fx

from plait._src.base.errors import UnsupportedError
from plait._src.engine.autodiff.custom import with_gradient
from plait._src.engine.ir.value import Value, common_space
from plait._src.torch.linearity import is_linear
from plait._src.torch.operators.site import Context, Site
from plait._src.torch.refusals import NeedsWholeBatch
from plait._src.torch.traces import BACKWARD, Backward, ancestors, operator_of

Lower: TypeAlias = Callable[[fx.Graph, Mapping[fx.Node, Any], Sequence[fx.Node], Context], list[Value]]


def without_gradient(at: Site, result: Value, sources: Sequence[Value]) -> Value:
    """A result that is an error to differentiate."""
    error = UnsupportedError(f"Plait cannot compile the gradient of {at.title}", at=at.location)
    return with_gradient(result, _raising(error), sources)


def with_backward(
    at: Site, lower: Lower, index: int, results: Sequence[Value], sources: Sequence[Value], saved: Sequence[Value]
) -> Value:
    backward: Backward = at.node.meta[BACKWARD]
    count, inputs = backward.result_count, backward.trace.inputs
    if not all(isinstance(x, Value) for x in (results[index], *sources)):
        raise at.refusal("complex numbers")
    read = ancestors(backward.trace.outputs)
    kept = {node: x for node, x in zip(inputs[count:], [*results, *saved], strict=True) if node in read}
    if not all(isinstance(x, Value) for x in kept.values()):
        return without_gradient(at, results[index], sources)
    gradients = [x for x in backward.gradients(index) if x is not None]
    space = common_space([results[index], *sources, *kept.values()])
    second_order = None
    if not backward.is_formula and not all(is_linear(x, [inputs[index]]) for x in gradients):
        # Cotangents cannot be added up before it sees them, be they of different results, steps or sequences.
        if count > 1:
            raise at.refusal("several results, and a backward that is not linear in their gradients")
        if at.is_shared(at.results[0]):
            raise at.mixing()
        space = at.context.space
        # PyTorch would give it the sum of two cotangents that belong to different programs here.
        second_order = at.refusal("a backward that is not linear in its gradient, and differentiates that again")
    drawing = _raising(at.refusal("random numbers in its backward"))
    rule = _Rule(lower, backward, index, tuple(kept), replace(at.context, seed=drawing), second_order)
    operands = [x.broadcast_rows(space) for x in sources], list(kept.values())
    result = results[index].broadcast_rows(space)
    rule.try_out(at, result, [*operands[0], *operands[1]])
    return with_gradient(result, rule, *operands)


def _raising(error: Exception) -> Callable[..., Value]:
    def refuse(*_: object) -> Value:
        raise error

    return refuse


@dataclass(frozen=True, eq=False)
class _Rule:
    """The gradients of one result. Its operands are the sources, and then values for the trace's inputs `kept`."""

    lower: Lower
    backward: Backward
    index: int
    kept: tuple[fx.Node, ...]
    context: Context
    second_order: UnsupportedError | None
    """Why the gradients cannot be differentiated."""

    def __call__(self, cotangent: Value, result: Value, operands: Sequence[Value], position: int) -> Value:
        source = operands[position]
        if (gradient := self.backward.gradients(self.index)[position]) is None:
            return source.full(0)
        # A sum over a batch of one is that row's share, which the transposed broadcast of the source adds up.
        sizes = self.context.sizes.unchecked()
        context = replace(self.context, build=cotangent.build, space=cotangent.space, sizes=sizes, assertions=[])
        arguments = self._arguments(cotangent, result, operands)
        (found,) = self.lower(self.backward.trace.graph, arguments, [gradient], context)
        found = found.cast(source.dtype).broadcast_rows(source.space)
        if self.second_order is None:
            return found
        return with_gradient(found, _raising(self.second_order), [cotangent, *operands])

    def _arguments(self, cotangent: Value, result: Value, operands: Sequence[Value]) -> dict[fx.Node, Value]:
        """The results have their gradients here too, so that the rule can be differentiated again."""
        count, inputs = self.backward.result_count, self.backward.trace.inputs
        first_kept = len(operands) - len(self.kept)
        sources, kept = operands[:first_kept], operands[first_kept:]
        arguments = {inputs[self.index]: cotangent, **dict(zip(self.kept, kept, strict=True))}
        for index, node in enumerate(inputs[count : 2 * count]):
            if index == self.index:
                arguments[node] = result
            elif node in arguments:
                sibling = arguments[node].broadcast_rows(result.space)
                arguments[node] = with_gradient(sibling, replace(self, index=index), sources, kept)
        return arguments

    def try_out(self, at: Site, result: Value, operands: Sequence[Value]) -> None:
        """Find out now whether the loop must be built in another way. Other faults matter only to a backward pass."""
        gradients = self.backward.gradients(self.index)
        with _unless_unsupported():
            if not self.backward.is_formula and at.context.sizes.batch is not None:
                roots = [node for x in gradients if x is not None for node in self._of_each_sequence(at, x)]
                arguments = self._arguments(result, result, operands)
                self.lower(self.backward.trace.graph, arguments, roots, replace(self.context, assertions=[]))
        for position in range(len(gradients)):
            with _unless_unsupported():
                self(result, result, operands, position)

    def _of_each_sequence(self, at: Site, gradient: fx.Node) -> list[fx.Node]:
        """The nodes that must treat each sequence on its own. A shared source's gradient may sum over them."""
        if at.is_shared(at.results[0]) or not at.is_shared(gradient.meta["val"]):
            return [gradient]
        sums = [
            node
            for node in ancestors([gradient])
            if operator_of(node) in ("sum", "mm")
            and at.is_shared(node.meta["val"])
            and at.batch_axes(node.all_input_nodes[0].meta["val"])
        ]
        if not is_linear(gradient, sums):
            raise at.mixing()
        return [term for node in sums for term in node.all_input_nodes]


@contextlib.contextmanager
def _unless_unsupported() -> Iterator[None]:
    try:
        yield
    except NeedsWholeBatch:
        raise
    except UnsupportedError:
        pass
