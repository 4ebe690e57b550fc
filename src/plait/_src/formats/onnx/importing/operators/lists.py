"""ONNX's sequences of tensors, which are tuples here."""

from __future__ import annotations

from plait._src.base.errors import UnsupportedError
from plait._src.formats.onnx.importing.arrays import concatenate, move_axis, reshape, stack
from plait._src.formats.onnx.importing.calls import Converter, Item, OperatorCall
from plait._src.formats.onnx.importing.tensors import Tensor, constant

_LONGEST = 4096
_ONLY_APPENDING = "in and after a loop with a free number of steps, a sequence can only be appended to and then joined"


class Growing(tuple[Tensor, ...]):
    """Within a recurrence, what this step has appended to the sequence that is its state number `origin`."""

    origin: int

    def __new__(cls, origin: int, *appended: Tensor) -> Growing:
        result = super().__new__(cls, appended)
        result.origin = origin
        return result


class _Stacked(tuple[Tensor, ...]):
    """After a recurrence, one tensor whose first axis runs over the sequence."""


def appended_to(old: Growing, new: Item) -> Tensor:
    if not isinstance(new, Growing) or new.origin != old.origin or not new:
        raise UnsupportedError(_ONLY_APPENDING)
    return stack(new, 0)


def continued(initial: tuple[Tensor, ...], appended: Tensor) -> Item:
    """`appended` has an axis for the steps, and one for what each appended."""
    steps, each, *shape = appended.shape
    earlier = [stack(_plain(initial), 0)] if initial or isinstance(initial, Growing) else []
    return _Stacked([concatenate([*earlier, reshape(appended, (steps * each, *shape))], 0)])


def _plain(items: Item | None) -> tuple[Tensor, ...]:
    if isinstance(items, Growing | _Stacked):
        raise UnsupportedError(_ONLY_APPENDING)
    if not isinstance(items, tuple):
        raise UnsupportedError("its first input is not a sequence of tensors")
    return items


def _insert(call: OperatorCall) -> list[Item]:
    if isinstance(growing := call.items[0], Growing) and call.optional(2) is None and len(growing) < _LONGEST:
        return [Growing(growing.origin, *growing, call[1])]
    if len(items := _plain(call.items[0])) >= _LONGEST:
        raise UnsupportedError(f"it makes a sequence of more than {_LONGEST} tensors, the limit")
    (place,) = call.integers(2, default=len(items))
    return [(*items[:place], call[1], *items[place:])]


def _erase(call: OperatorCall) -> list[Item]:
    items = list(_plain(call.items[0]))
    del items[call.integers(1, default=-1)[0]]
    return [tuple(items)]


def _empty(call: OperatorCall) -> list[Item]:
    call.ignore("dtype")
    return [()]


def _join(call: OperatorCall) -> Tensor:
    items, axis, is_new = call.items[0], call.get("axis"), call.get("new_axis", 0)
    if isinstance(items, _Stacked):
        axis = items[0].axis(axis, is_new - 1)
        x = move_axis(items[0], 0, axis)
        return x if is_new else reshape(x, (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))
    call.model.spend(len(tensors := _plain(items)) // 8)
    return (stack if is_new else concatenate)(tensors, tensors[0].axis(axis, is_new))


CONVERTERS: dict[str, Converter] = {
    "SequenceEmpty": _empty,
    "SequenceConstruct": lambda call: [tuple(call.tensors())],
    "SequenceInsert": _insert,
    "SequenceErase": _erase,
    "SequenceAt": lambda call: _plain(call.items[0])[call.integers(1)[0]],
    "SequenceLength": lambda call: constant(len(_plain(call.items[0]))),
    "ConcatFromSequence": _join,
}
