"""Constant tensors."""

from __future__ import annotations

from typing import Any

from torch import SymFloat, SymInt, Tensor

from plait._src import tensor
from plait._src.engine.ir.primitives.sources import Iota
from plait._src.engine.ir.value import Value
from plait._src.torch.operators.own_rows import names_own_rows
from plait._src.torch.operators.site import Rule, Site
from plait._src.torch.refusals import batch_size_error
from plait._src.torch.traces import symbolic_arguments

_LARGEST_CONSTANT = 256


def _full(at: Site, _: Any, value: Any, **options: Any) -> Value:
    if isinstance(stated := at.node.args[-1], SymInt | SymFloat) and at.context.sizes.has_batch(stated):
        raise batch_size_error(at.location)
    return at.number(value)


def _constant(at: Site, data: Tensor) -> Value:
    """Only a gradient or a decomposition has one of several elements. The prologue makes those of the cell itself."""
    if data.numel() > _LARGEST_CONSTANT:
        raise at.refusal(f"a constant of over {_LARGEST_CONSTANT} elements")
    elements = [at.number(x).reshape([1]) for x in data.flatten().tolist()]
    return tensor.concatenate(elements).reshape(at.shape) if elements else at.number(0)


def _arange(at: Site, start: float, end: float | None = None, step: float = 1, **options: Any) -> Value:
    sizes = at.context.sizes
    if any(map(sizes.has_batch, symbolic_arguments(at.node))) and not names_own_rows(at.node, sizes):
        raise batch_size_error(at.location)
    return at.build.apply(Iota(at.shape, 0)).cast(at.dtype) * step + (0 if end is None else start)


_BLANKS = ("empty", "empty_strided", "empty_permuted", "_efficientzerotensor")

SIZED_BY_RESULT = (*_BLANKS, "full", "arange")

RULES: dict[str, Rule] = {
    **dict.fromkeys(("full", "full_like", "fill"), _full),
    **dict.fromkeys((*_BLANKS, "empty_like"), lambda at, *_, **options: at.number(0)),
    "scalar_tensor": lambda at, value, **options: _full(at, (), value),
    "lift_fresh_copy": _constant,
    "arange": _arange,
}
