"""Operations along the sequence axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from plait._src.cntk.brainscript.language.builtins import Size
from plait._src.cntk.brainscript.library.nodes import Late, operation
from plait._src.cntk.brainscript.library.shapes import Misfit, along, flat, like_first, like_last
from plait._src.engine.runtime.batches import Dims
from plait._src.model import ops
from plait._src.model.graph.facts import known_axes
from plait._src.model.graph.function import apply
from plait._src.model.graph.stored import Constant
from plait._src.model.graph.variable import Variable
from plait._src.model.ops import sequence
from plait._src.model.ops.sequence.selecting import GatherPacked, PackedIndex, ScatterPacked

_LONGEST_WINDOW = 10_000


def _declared(shapes: Sequence[Dims | None], settings: dict[str, Any]) -> Dims | None:
    dims = settings["dims"]
    return tuple(reversed(dims)) if dims and all(dims) else None


def _register_delay(names: list[str], delay: Callable[..., Any]) -> None:
    @operation(*names, guess=_declared)
    def delayed(
        dims: list[Size],
        input: Late,
        *,
        timeStep: int = 1,
        initialState: Variable | None = None,
        defaultHiddenActivation: float = 0.1,
    ) -> Any:
        """`dims` only starts the search for a cycle's shapes."""
        if timeStep < 1:
            raise Misfit(f"timeStep is {timeStep}, but it must be at least 1")
        return delay(input, Constant(defaultHiddenActivation) if initialState is None else initialState, timeStep)


_register_delay(["PastValue", "Delay"], sequence.past_value)
_register_delay(["FutureValue"], sequence.future_value)


@operation("ReconcileDynamicAxis", "ReconcileMBLayout", guess=like_first)
def reconcile(data: Variable, layout: Variable) -> Any:
    if data.has_sequence_axis() and len(known_axes(layout) or ()) == 1:
        return sequence.first(data)  # What First and Last return is a sequence of one step to BrainScript.
    return ops.reconcile_dynamic_axes(data, layout)


@operation("_BroadcastSequenceAs", kind="ReconcileDynamicAxis", guess=like_last)
def broadcast_sequence_as(like: Variable, x: Variable) -> Any:
    return reconcile(sequence.first(x).output if x.has_sequence_axis() else x, like)


@operation("_Gather", kind="GatherPacked")
def gather(condition: Variable, x: Variable) -> Any:
    return sequence.gather(x, condition)


@operation("_Scatter", kind="ScatterPacked", guess=like_last)
def scatter(condition: Variable, y: Variable) -> Any:
    # With one step there is no layout to work out, so the program need not stop for the host.
    return sequence.scatter(y, condition) if y.has_sequence_axis() else ops.element_select(condition, y, 0)


@operation("Where")
def where(condition: Variable) -> Any:
    return sequence.where(condition)


@operation("PackedIndex")
def packed_index(target: Variable, indices: Variable) -> Any:
    return apply(PackedIndex(), target, indices)


@operation("GatherPacked")
def gather_packed(indices: Variable, source: Variable) -> Any:
    if source.dynamic_axes:
        return apply(GatherPacked(), source, indices)
    return ops.gather(source, ops.reshape(indices, ()))  # The columns of a table, by number.


@operation("ScatterPacked")
def scatter_packed(like: Variable, indices: Variable, source: Variable) -> Any:
    return apply(ScatterPacked(), source, indices, like)


@operation("_LastSteps", kind="RowStack")
def last_steps(count: Size, x: Variable, axis: int) -> Any:
    """The last steps of each sequence, newest first, along an axis. Those that it lacks are 0."""
    if not 1 <= count <= _LONGEST_WINDOW or axis < 2:
        raise Misfit(f"a window needs 1 to {_LONGEST_WINDOW:,} steps and an axis from 2, not {count} and {axis}")
    steps = [sequence.slice(x, -age - 1, -age).output for age in range(count)]
    newest, position = along(steps[0], axis)
    return ops.splice(*steps, axis=position) if count > 1 else newest


@operation("OptimizedRNNStack")
def optimized_rnn_stack(
    weights: Variable,
    input: Variable,
    hiddenDims: Size,
    *,
    numLayers: Size = 1,
    bidirectional: bool = False,
    recurrentOp: str = "lstm",
    axis: int = -1,
) -> Any:
    if axis != -1:
        raise Misfit(f"axis is {axis}, and a recurrence along any but the sequence's, -1, is not supported")
    return ops.optimized_rnnstack(flat(input), weights, hiddenDims, numLayers, bidirectional, recurrentOp)
