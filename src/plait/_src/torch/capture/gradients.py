"""Recording gradients that are not the derivatives of the recorded operators.

A user's `autograd.Function` shows as the `grad_fn` of its results, wherever it was applied, and PyTorch's formula for
an operator is a `grad_fn` too. Autograd itself is asked to run each, on tensors without data.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import GradientEdge

from plait._src.base.errors import PlaitError, UnsupportedError
from plait._src.torch.capture.recording import Recorder, blank_like, without_writes
from plait._src.torch.traces import BACKWARD, CUSTOM_GRADIENT, ORIGIN, Backward, Origin, Trace, ancestors


@dataclass
class _Application:
    """A node of autograd's graph. `results` has the tensors and their plain values, by their numbers."""

    function: Any
    origin: Origin
    sources: list[fx.Node]
    results: dict[int, tuple[Tensor, fx.Node]] = field(default_factory=dict)
    marks: dict[int, fx.Node] = field(default_factory=dict)


class GradientRecorder(Recorder):  # type: ignore[no-untyped-call]
    """Marks each result of a Function when it is first used, and gives the marks their `Backward` in the end."""

    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        self._applications: dict[Any, _Application] = {}
        self._earlier: set[Any] = set()

    def node_of(self, x: Tensor) -> fx.Node:
        super().node_of(x)
        if isinstance(x.grad_fn, BackwardCFunction):
            self.mark(x)
        return self.nodes[id(x)]

    def mark(self, x: Tensor) -> None:
        """Have the gradient of `x` come from its `grad_fn`."""
        function, plain = x.grad_fn, self.nodes[id(x)]
        if function not in self._applications:
            origin = plain.meta[ORIGIN]
            sources = [self._source(edge, origin) for edge in _edges(function)]
            self._applications[function] = _Application(function, origin, sources)
        application = self._applications[function]
        if x.output_nr not in application.marks:
            application.results[x.output_nr] = x, plain
            application.marks[x.output_nr] = self.bind(x, self.add(CUSTOM_GRADIENT, [], x))
            self.nodes[id(x)].meta[ORIGIN] = application.origin

    def _made_by(self, function: Any) -> list[Tensor]:
        found = []
        for x in self.tensors:
            with contextlib.suppress(RuntimeError):  # Some views have no grad_fn once their base has changed.
                if x.grad_fn is function:
                    found.append(x)
        return found

    def _source(self, edge: GradientEdge, origin: Origin) -> fx.Node:
        leaf = getattr(edge.node, "variable", None)
        found = [x for x in self._made_by(edge.node) if x.output_nr == edge.output_nr] if leaf is None else [leaf]
        if not found:
            raise UnsupportedError(
                "an argument of this torch.autograd.Function is changed in place before its result is used",
                at=origin.location,
                hint="Change a clone.",
            )
        with torch.enable_grad():
            return self.operand(found[0])

    def finish(self, outputs: Sequence[Any]) -> Trace:
        trace = super().finish(outputs)
        for application in list(self._applications.values()):
            self._complete(application)
        return trace

    def _complete(self, application: _Application) -> None:
        for x in self._made_by(application.function):
            application.results.setdefault(x.output_nr, (x, self.nodes[id(x)]))
        backward, borrowed = _BackwardRecorder(application, {*self._earlier, *self._applications}).run()
        results = [plain for _, plain in application.results.values()]
        saved = [Recorder.node_of(self, x) for x in borrowed]
        for number, mark in application.marks.items():
            if any(node > mark and node.op != "placeholder" for node in saved):
                raise UnsupportedError(
                    "the cell changes a tensor in place that this torch.autograd.Function keeps for its gradient",
                    at=application.origin.location,
                )
            mark.args = list(application.results).index(number), results, application.sources, saved
            mark.meta[BACKWARD] = backward


class _Finished(Exception):
    """Stops autograd after one node."""


class _BackwardRecorder(GradientRecorder):  # type: ignore[no-untyped-call]
    """Records one application's backward passes. The tensors that these take from the forward pass are borrowed."""

    def __init__(self, application: _Application, earlier: set[Any]) -> None:
        super().__init__(application.origin)
        self._application, self._earlier = application, earlier
        self._cotangents = [blank_like(x) for x, _ in application.results.values()]
        for cotangent in self._cotangents:
            self.add_input(cotangent)
        self._results = {number: self.add_input(x) for number, (x, _) in application.results.items()}

    def node_of(self, x: Tensor) -> fx.Node:
        if x.grad_fn is self._application.function:
            return self._results[x.output_nr]
        if id(x) not in self.nodes and getattr(x, "constant", x) is None:
            self.add_input(x)
        if x.grad_fn in self._earlier:  # It was marked in the forward pass.
            return Recorder.node_of(self, x)
        return super().node_of(x)

    def run(self) -> tuple[Backward, list[Tensor]]:
        function, origin = self._application.function, self._application.origin
        gradients: list[Tensor | None] = []
        for number, cotangent in zip(self._results, self._cotangents, strict=True):
            gradients += self._gradients(GradientEdge(function, number), cotangent)
        trace, _ = without_writes(self.finish(gradients), origin)
        given, read = 2 * len(self._results), ancestors(trace.outputs)
        kept = [n for n, node in enumerate(trace.inputs) if n >= given and node in read]
        trace = trace._replace(inputs=[*trace.inputs[:given], *(trace.inputs[n] for n in kept)])
        backward = Backward(trace, len(self._results), not isinstance(function, BackwardCFunction))
        return backward, [self.inputs[n].meta["val"] for n in kept]

    def _gradients(self, result: GradientEdge, cotangent: Tensor) -> list[Tensor | None]:
        function, found = self._application.function, list[Tensor | None]()

        def keep(gradients: Sequence[Tensor | None], _: object) -> None:
            edges = function.next_functions
            found.extend(x for x, (node, _) in zip(gradients, edges, strict=True) if node is not None)
            raise _Finished

        try:
            with function.register_hook(keep), self:
                torch.autograd.grad([result], _edges(function), [cotangent], create_graph=True, allow_unused=True)
        except _Finished:
            pass
        except PlaitError:
            raise
        except Exception as error:
            origin = self._application.origin
            raise UnsupportedError(
                f"the gradient of {origin.title} cannot be captured: {error}", at=origin.location
            ) from error
        return found


def _edges(function: Any) -> list[GradientEdge]:
    return [GradientEdge(node, number) for node, number in function.next_functions if node is not None]


def record_formula(
    function: Callable[..., Sequence[Any]], examples: Sequence[Tensor], varying: Sequence[bool], origin: Origin
) -> Trace:
    """The one operator that `function` calls, with its results marked to take PyTorch's formula."""
    recorder = GradientRecorder(origin)
    inputs = [blank_like(x).requires_grad_(varies) for x, varies in zip(examples, varying, strict=True)]
    for x in inputs:
        recorder.add_input(x)
    with recorder:
        results = function(*inputs)
    for x in results:
        if x is not None and x.requires_grad:
            recorder.mark(x)
    with recorder:
        results = [x if x is None or x.requires_grad else x.detach() for x in results]
    return recorder.finish(results)
