"""Constant and random tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import SymFloat, SymInt, Tensor

from plait._src import tensor
from plait._src.engine.ir import random
from plait._src.engine.ir.primitives.sources import Iota, RowIndex
from plait._src.engine.ir.tables import Time
from plait._src.engine.ir.types import NONE, Type
from plait._src.engine.ir.value import Value
from plait._src.tensor.operands import real_type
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


def _draw(at: Site, distribution: Callable[[Value, Type], Value], generator: object = None) -> Value:
    """New numbers at each step. The sequences share them if the tensor has no batch axis."""
    if generator is not None:
        raise at.refusal("a generator of its own")
    context = at.context
    context.draws.append(at.node)
    key, space = random.random_key(len(context.draws), context.seed()), context.space
    if not at.is_shared(at.results[0]):
        return distribution(key, Type(at.dtype, space, at.shape))
    if space.is_sequence:
        key = key.map("mix", at.build.apply(RowIndex(Time(space))))
    return distribution(key, Type(at.dtype, NONE, at.shape))


def _dropout(at: Site, x: Value, rate: float, train: bool | None) -> list[Value]:
    if train is False:
        return [x, x.full(1)]
    kept = _draw(at, random.uniform).map("greater", rate)
    return [x * (kept * (1 / (1 - rate) if rate < 1 else 0)), kept]


def _bernoulli(at: Site, x: Value, p: Any = None, generator: object = None) -> Value:
    chance = x if p is None else p
    dtype = real_type(chance)
    return tensor.less(_draw(at, lambda key, type: random.uniform(key, type.with_dtype(dtype)), generator), chance)


def _multinomial(at: Site, weights: Value, count: int, replacement: bool = False, generator: object = None) -> Value:
    if count != 1 and not replacement:
        raise at.refusal("several draws without replacement")
    if weights.space != NONE and at.is_shared(at.example()):
        raise at.mixing()
    classes = weights.shape[at.axis(-1)]
    logits = tensor.expand_dims(tensor.log(weights), -2).broadcast_to((*at.shape, classes))
    return _draw(at, lambda key, type: tensor.categorical(key, logits.broadcast_rows(type.space)), generator)


def _uniform(at: Site, _: Value, low: float = 0, high: float = 1, generator: object = None) -> Value:
    return _draw(at, random.uniform, generator) * (high - low) + low


def _normal(at: Site, mean: Any = 0, std: Any = 1, *_: Any, generator: object = None, **options: Any) -> Value:
    """As in PyTorch, no gradient flows to the mean or the deviation."""
    return tensor.stop_gradient(_draw(at, random.normal, generator) * at.number(std) + at.number(mean))


def _exponential(at: Site, _: Value, rate: float = 1, generator: object = None) -> Value:
    return tensor.log(_draw(at, random.uniform, generator)) / -rate


def _standard(distribution: Callable[[Value, Type], Value]) -> Rule:
    return lambda at, *_, generator=None, **options: _draw(at, distribution, generator)


SIZED_BY_RESULT = ("full", "empty", "empty_strided", "empty_permuted", "rand", "randn", "arange")

RULES: dict[str, Rule] = {
    **dict.fromkeys(("full", "full_like", "fill"), _full),
    **dict.fromkeys(("empty", "empty_like", "empty_strided", "empty_permuted"), lambda at, *_, **options: at.number(0)),
    "scalar_tensor": lambda at, value, **options: _full(at, (), value),
    "lift_fresh_copy": _constant,
    "arange": _arange,
    "native_dropout": _dropout,
    "bernoulli": _bernoulli,
    "multinomial": _multinomial,
    "uniform": _uniform,
    "normal": _normal,
    "normal_functional": lambda at, _, *args, **options: _normal(at, *args, **options),
    "exponential": _exponential,
    **dict.fromkeys(("rand", "rand_like"), _standard(random.uniform)),
    **dict.fromkeys(("randn", "randn_like"), _standard(random.normal)),
}
