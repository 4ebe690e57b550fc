"""Matrix products."""

from __future__ import annotations

from typing import Any

from plait._src import tensor
from plait._src.engine.ir.value import Value
from plait._src.torch.operators.site import Rule, Site


def _mm(at: Site, left: Value, right: Value) -> Value:
    at.axis(-1)
    return tensor.matmul(left, right)


def _addmm(at: Site, bias: Value, left: Value, right: Value, beta: float = 1, alpha: float = 1) -> Value:
    at.axis(-1, at.example(1))
    product = tensor.matmul(left, right) * alpha
    return product if beta == 0 else product + bias * beta


def _addbmm(at: Site, bias: Value, left: Value, right: Value, beta: float = 1, alpha: float = 1) -> Value:
    for axis in 0, 2:
        at.axis(axis, at.example(1))
    product = tensor.tensordot(left, right, [0, 2], [0, 1]) * alpha
    return product if beta == 0 else product + bias * beta


def _trilinear(at: Site, left: Value, weights: Value, right: Value, *axes: Any) -> Value:
    """Only in the form that `bilinear` gives it."""
    if [list(each) for each in axes[:4]] != [[1, 3], [0], [1, 2], [2, 3]]:
        raise at.refusal("these axes")
    at.axis(1)
    halfway = tensor.tensordot(left, weights, [1], [1])
    return tensor.sum(halfway * tensor.expand_dims(right, 1), 2)


RULES: dict[str, Rule] = {"mm": _mm, "bmm": _mm, "addmm": _addmm, "addbmm": _addbmm, "_trilinear": _trilinear}
