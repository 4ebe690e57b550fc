"""How version 1 files spell uids, names and axes."""

from __future__ import annotations

import re

from plait._src.model.graph.axis import Axes, Axis

_NO_SEQUENCE, _DEFAULT_SEQUENCE = "__noSequenceAxis", "*"
_SPECIAL_AXES = {0: Axis.all_static_axes(), -1: Axis.all_axes(), -3: Axis.default_batch_axis()}


def mangled(uid: str, name: str) -> str:
    return f"__v2libuid__{uid}__v2libname__{name}"


def unmangled(node_name: str) -> tuple[str | None, str]:
    """The uid, if the node was exported from version 2, and the name."""
    found = re.fullmatch("__v2libuid__(.+?)__v2libname__(.*)", node_name, re.DOTALL)
    return (found[1], found[2]) if found else (None, node_name)


def axes_named(name: str) -> Axes:
    if name in ("", _DEFAULT_SEQUENCE):
        return Axis.default_input_variable_dynamic_axes()
    return (Axis.default_batch_axis(), Axis(name))[: 1 if name.startswith(_NO_SEQUENCE) else 2]


def name_of_axes(axes: Axes) -> str:
    if len(axes) < 2:
        return _NO_SEQUENCE
    return _DEFAULT_SEQUENCE if axes[1] == Axis.default_dynamic_axis() else axes[1].name


def axis_numbered(number: int) -> Axis:
    """Static axes count from 1, starting with the last."""
    return Axis(-number) if number > 0 else _SPECIAL_AXES[number]


def number_of_axis(axis: Axis) -> int:
    if axis.is_static_axis:
        return -axis.static_axis_index()
    return next(number for number, special in _SPECIAL_AXES.items() if special == axis)
