"""Scan, Loop and If."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from onnx import GraphProto

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import BOOL
from plait._src.formats.onnx.importing import sizes
from plait._src.formats.onnx.importing.arrays import flip, move_axis, pick, reshape, stack, take
from plait._src.formats.onnx.importing.calls import Converter, Item, OperatorCall
from plait._src.formats.onnx.importing.operators.lists import Growing, appended_to, continued
from plait._src.formats.onnx.importing.steps import Steps
from plait._src.formats.onnx.importing.tensors import Tensor, compute, constant, elements, is_known, without

_LONGEST_UNROLLED = 16
"""A loop with more steps becomes a recurrence if it can. Written out, its steps may differ in their shapes."""


def _tensors(items: Sequence[Item]) -> list[Tensor]:
    if len(tensors := [x for x in items if isinstance(x, Tensor)]) != len(items):
        raise UnsupportedError("it carries a sequence of tensors, and is not decided before the model runs")
    return tensors


def _truth(item: Item) -> bool | None:
    """None if it is decided only when the model runs."""
    (x,) = _tensors([item])
    return bool(value) if is_known(x) and isinstance(value := elements(x).item(), int) else None


def _batch_size(call: OperatorCall, operands: Sequence[Tensor]) -> Extent:
    """The model's, if the operands have such an axis. Otherwise the first state's first axis is the likeliest."""
    size = call.model.batch.size
    if size is not None and any(size in x.shape for x in operands):
        return size
    return next((x.shape[0] for x in operands if x.rank > 1), 1)


def _unrolled_scan(
    call: OperatorCall, states: list[Tensor], scanned: list[tuple[Tensor, int]], length: int, backwards: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """For one within a recurrence."""
    collected, order = [], -1 if backwards else 1
    for step in range(length)[::order]:
        outputs = _tensors(call.run(call.get("body"), states + [pick(x, axis, step) for x, axis in scanned]))
        states = outputs[: len(states)]
        collected.append(outputs[len(states) :])
    return states, [stack(each[::order], 0) for each in zip(*collected, strict=True)]


def _scan(call: OperatorCall) -> list[Tensor]:
    if call.opset < 9:
        raise UnsupportedError("Plait supports this operator from opset 9 on")
    body, count = call.get("body"), len(call.items) - call.get("num_scan_inputs")
    initials, scanned, results = call.tensors()[:count], call.tensors(count), len(body.output) - count
    axes = [x.axis(n) for x, n in zip(scanned, call.get("scan_input_axes", [0] * len(scanned)), strict=True)]
    directions = call.get("scan_input_directions", [0] * len(scanned))
    length, backwards = sizes.simplest(x.shape[n] for x, n in zip(scanned, axes, strict=True)), all(directions)
    scanned = [flip(x, n) if way != backwards else x for x, n, way in zip(scanned, axes, directions, strict=True)]
    batch = call.model.batch
    if batch.steps and isinstance(length, int):
        finals, stacked = _unrolled_scan(call, initials, list(zip(scanned, axes, strict=True)), length, backwards)
    else:
        frames = [pick(x, n, 0) if length != 0 else x for x, n in zip(scanned, axes, strict=True)]
        with Steps(batch, length, _batch_size(call, initials + frames), backwards) as steps:
            inputs = [*map(steps.state, initials), *(steps.frames(x, n) for x, n in zip(scanned, axes, strict=True))]
            outputs = _tensors(call.run(body, inputs))
            finals, stacked = steps.close(outputs[:count], outputs[count:])
    layouts = call.get("scan_output_axes", [0] * results), call.get("scan_output_directions", [0] * results)
    return finals + [
        move_axis(flip(x, 0) if way != backwards else x, 0, axis)
        for x, axis, way in zip(stacked, *layouts, strict=True)
    ]


def _undecided() -> UnsupportedError:
    return UnsupportedError(
        "its data decides when it ends",
        hint="In Plait a loop's number of steps may depend only on constants and on the shapes of the inputs.",
    )


def _unrolled(call: OperatorCall, body: GraphProto, carried: list[Item], limit: int | None) -> list[Item]:
    collected: list[list[Tensor]] = []
    while limit is None or len(collected) < limit:
        condition, *outputs = call.run(body, [constant(len(collected)), constant(True, BOOL), *carried])
        carried = outputs[: len(carried)]
        collected.append(_tensors(outputs[len(carried) :]))
        if call.optional(1) is not None and len(collected) != limit and not (goes_on := _truth(condition)):
            if goes_on is None:
                raise _undecided()
            break
    return [*carried, *(stack(each, 0) for each in zip(*collected, strict=True))]


def _loop(call: OperatorCall) -> Sequence[Item]:
    body, carried, start = call.get("body"), [x for x in call.items[2:] if x is not None], call.optional(1)
    if start is not None and (starts := _truth(start)) is not True:
        if starts is None:
            raise _undecided()
        return carried
    length = sizes.excess(call.extents(0)[0]) if call.optional(0) is not None else None
    may_recur = not call.model.batch.steps and all(isinstance(x, Tensor) for x in carried)
    if length is None or (isinstance(length, int) and not (may_recur and _LONGEST_UNROLLED < length < 2**31 - 1)):
        return _unrolled(call, body, carried, length)
    return _recurring(call, body, carried, length)


def _recurring(call: OperatorCall, body: GraphProto, carried: list[Item], length: Extent) -> list[Item]:
    """A sequence that the body only appends to is collected like a scan output."""
    initials = [x for x in carried if isinstance(x, Tensor)]
    with Steps(call.model.batch, length, _batch_size(call, initials)) as steps:
        states = [steps.state(x) if isinstance(x, Tensor) else Growing(n) for n, x in enumerate(carried)]
        condition, *outputs = call.run(body, [steps.counter, constant(True, BOOL), *states])
        if call.optional(1) is not None and not _truth(condition):
            raise _undecided()
        pairs = list(zip(states, outputs[: len(carried)], strict=True))
        new = _tensors([new for old, new in pairs if isinstance(old, Tensor)])
        appended = [appended_to(old, new) for old, new in pairs if isinstance(old, Growing)]
        finals, stacked = steps.close(new, appended + _tensors(outputs[len(carried) :]))
    results = [finals.pop(0) if isinstance(x, Tensor) else continued(x, stacked.pop(0)) for x in carried]
    return [*results, *stacked]


def _branch(call: OperatorCall) -> Sequence[Item]:
    """If the data decides, both branches are computed."""
    branches = call.get("else_branch"), call.get("then_branch")
    if (truth := _truth(call[0])) is not None:
        return call.run(branches[truth], [])
    if call[0].is_folded and (squeezed := _squeezed(call, *branches)) is not None:
        return [squeezed]
    condition, results = reshape(call[0], ()), []
    for branch, is_taken in zip(branches, (condition.map("logical_not"), condition), strict=True):
        call.model.conditions.append(is_taken)
        results.append(_tensors(call.run(branch, [])))
        call.model.conditions.pop()
    pairs = list(zip(*results, strict=True))
    if differing := [(a.shape, b.shape) for a, b in pairs if a.shape != b.shape]:
        otherwise, chosen = differing[0]
        raise UnsupportedError(f"its branches give shapes {chosen} and {otherwise}, and are chosen when the model runs")
    return [condition.select(b, a) for a, b in pairs]


def _squeezed(call: OperatorCall, otherwise: GraphProto, chosen: GraphProto) -> Tensor | None:
    """PyTorch's `squeeze` of a free axis. A rank cannot vary, so the axis must have one element, which calls check."""
    operators = [[node.op_type for node in each.node if node.op_type != "Constant"] for each in (otherwise, chosen)]
    if operators != [["Identity"], ["Squeeze"]] or otherwise.node[-1].input[:1] != chosen.node[-1].input[:1]:
        return None
    (x,), (result,) = (_tensors(call.run(branch, [])) for branch in (otherwise, chosen))
    truth = elements(call[0]).item()
    fitting = (
        n for n in range(x.rank) if without(x.shape, n) == result.shape and sizes.is_equal(x.shape[n], 1) == truth
    )
    if (axis := next(fitting, None)) is None:
        return None
    if not call.model.conditions:
        return result
    # An enclosing branch is computed even if it is not taken, and must not fail then. An index can wait for the data.
    is_wrong = reduce(partial(compute, "logical_and"), call.model.conditions, constant(x.shape[axis]) > 1)
    return take(x, is_wrong.select(x.shape[axis], constant(0)), axis)


CONVERTERS: dict[str, Converter] = {"Scan": _scan, "Loop": _loop, "If": _branch}
