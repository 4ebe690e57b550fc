"""Random tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from plait._src import tensor
from plait._src.engine.ir import random
from plait._src.engine.ir.primitives.sources import RowIndex
from plait._src.engine.ir.tables import Time
from plait._src.engine.ir.types import FLOAT64, INT64, NONE, Type
from plait._src.engine.ir.value import Value
from plait._src.tensor import drawing
from plait._src.tensor.operands import real_type
from plait._src.torch.operators.site import Rule, Site
from plait._src.torch.refusals import batch_size_error
from plait._src.torch.traces import is_symbolic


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


def _draw_for(at: Site, distribution: Callable[[Value, Value], Value], parameters: Value, generator: object) -> Value:
    """From a distribution that takes a key and its parameters."""
    if parameters.space != NONE and at.is_shared(at.results[0]):
        raise at.mixing()
    return _draw(at, lambda key, type: distribution(key, parameters.broadcast_rows(type.space)), generator)


def _dropout(at: Site, x: Value, rate: float, train: bool | None) -> list[Value]:
    if train is False:
        return [x, x.full(1)]
    kept = _draw(at, random.uniform).map("greater", rate)
    return [x * (kept * (1 / (1 - rate) if rate < 1 else 0)), kept]


def _bernoulli(at: Site, x: Value, p: Any = None, generator: object = None) -> Value:
    chance = x if p is None else p
    dtype = real_type(chance)
    return tensor.less(_draw(at, lambda key, type: random.uniform(key, type.with_dtype(dtype)), generator), chance)


def _without_replacement(key: Value, logits: Value, count: int) -> Value:
    """Each class waits for an exponential time, and the first to arrive are drawn."""
    return tensor.top_k(logits - tensor.log(-tensor.log(random.uniform(key, logits.type))), count)[1]


def _multinomial(at: Site, weights: Value, count: int, replacement: bool = False, generator: object = None) -> Value:
    classes, logits = weights.shape[at.axis(-1)], tensor.log(weights)
    if count == 1 or replacement:
        logits = tensor.expand_dims(logits, -2).broadcast_to((*at.shape, classes))
        return _draw_for(at, tensor.categorical, logits, generator)
    complaint = "multinomial is given weights that are negative, not finite, or all 0"
    at.context.forbid(tensor.logical_not(tensor.isfinite(tensor.max(logits, -1))), complaint, at.location)
    return _draw_for(at, lambda key, logits: _without_replacement(key, logits, count), logits, generator)


def _uniform(at: Site, _: Value, low: float = 0, high: float = 1, generator: object = None) -> Value:
    return _draw(at, random.uniform, generator) * (high - low) + low


def _normal(at: Site, mean: Any = 0, std: Any = 1, *_: Any, generator: object = None, **options: Any) -> Value:
    """As in PyTorch, no gradient flows to the mean or the deviation."""
    return tensor.stop_gradient(_draw(at, random.normal, generator) * at.number(std) + at.number(mean))


def _exponential(at: Site, _: Value, rate: float = 1, generator: object = None) -> Value:
    return tensor.log(_draw(at, random.uniform, generator)) / -rate


def _standard(distribution: Callable[[Value, Type], Value]) -> Rule:
    return lambda at, *_, generator=None, **options: _draw(at, distribution, generator)


def _random_bits(key: Value, type: Type) -> Value:
    """63 of them, as int64."""
    low, middle, high = (
        (random.uniform(key.map("mix", n), type.with_dtype(FLOAT64)) * 2**21).cast(INT64) for n in range(3)
    )
    return (high * 2**21 + middle) * 2**21 + low


def _randint(at: Site, *bounds: Any, generator: object = None, **options: Any) -> Value:
    """The bounds come before a shape, or after a tensor. The lower one may be missing."""
    stated = [x for x in at.node.args if is_symbolic(x)]
    if any(map(at.context.sizes.has_batch, stated)):
        raise batch_size_error(at.location)
    *_, low, high = 0, *(bounds[:-1] if isinstance(bounds[-1], list | tuple) else bounds[1:])
    if high is None or len(bounds) < 2:
        raise at.refusal("no upper bound")
    return tensor.remainder(_draw(at, _random_bits, generator), at.number(high, torch.int64) - low) + low


def _randperm(at: Site, count: Any, generator: object = None, **options: Any) -> Value:
    at.axis(0, at.results[0])
    return tensor.argsort(_draw(at, _random_bits, generator))


def _poisson(at: Site, rate: Value, generator: object = None) -> Value:
    at.context.forbid(tensor.less(rate, 0), "poisson is given a negative rate", at.location)
    return _draw_for(at, drawing.poisson, rate, generator)


def _gamma(at: Site, shape: Value, generator: object = None) -> Value:
    """As in PyTorch, a draw that would underflow is the least normal number."""
    drawn = tensor.exp(_draw_for(at, drawing.log_of_gamma, shape, generator))
    return drawn.map("max", float(np.finfo(at.dtype).tiny))


TAKING_FORMULAS = ("_standard_gamma",)

SIZED_BY_RESULT = ("rand", "randn", "randint")

RULES: dict[str, Rule] = {
    "native_dropout": _dropout,
    "bernoulli": _bernoulli,
    "multinomial": _multinomial,
    "uniform": _uniform,
    "normal": _normal,
    "normal_functional": lambda at, _, *args, **options: _normal(at, *args, **options),
    "exponential": _exponential,
    **dict.fromkeys(("rand", "rand_like"), _standard(random.uniform)),
    **dict.fromkeys(("randn", "randn_like"), _standard(random.normal)),
    **dict.fromkeys(("randint", "randint_like", "random"), _randint),
    "randperm": _randperm,
    "poisson": _poisson,
    "_standard_gamma": _gamma,
}
