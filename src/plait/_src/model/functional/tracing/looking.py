"""The numbers of a value that is still being traced, for Python's `if` and for results whose shapes depend on them."""

from __future__ import annotations

from plait._src.base.errors import ArgumentError
from plait._src.base.location import user_location
from plait._src.engine.ir.types import Array
from plait._src.model.functional.tracing.closed import ClosedGraph
from plait._src.model.functional.tracing.trace import running
from plait._src.model.graph.facts import operation_behind
from plait._src.model.graph.node import sources
from plait._src.model.graph.promotion import is_real
from plait._src.model.graph.variable import Variable


def look_at(variable: Variable, purpose: str) -> Array:
    """Run the graph so far. No derivative passes through the result."""
    trace = running.get()
    if trace is None:
        raise ArgumentError(
            f"{purpose} is given a traced array whose call has ended",
            at=user_location(),
            hint="To get a value out of a function that is differentiated, return it, with has_aux=True.",
        )
    if not trace.has_numbers:
        raise ArgumentError(
            f"{purpose} needs numbers, and this function is being applied to a graph, which has none yet",
            at=user_location(),
            hint="Choose between values with np.where(condition, a, b).",
        )
    trace.has_looked = True
    return ClosedGraph([variable], trace).run(is_look=True)[0]


def has_derivative(variable: Variable) -> bool:
    """Whether a derivative that is being taken may pass through it."""
    if (trace := running.get()) is None:
        return False
    pending, seen = [variable], {variable}
    while pending:
        x = pending.pop()
        if x in trace.perturbed:
            return True
        operation = operation_behind(x)
        is_stopped = operation is not None and operation.title == "stop_gradient"
        if is_real(x) and not is_stopped:
            new = [source for source in sources(x) if source not in seen]
            seen.update(new)
            pending += new
    return False
