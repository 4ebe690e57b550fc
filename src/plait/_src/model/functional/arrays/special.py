"""The ufuncs of `scipy.special` that the tensor library lacks, by their names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plait._src.model.functional.arrays.operands import call


def _rel_entr(x: Any, y: Any) -> Any:
    is_inside = (x > 0) & (y > 0)
    inside = x * np.log(np.where(is_inside, x, 1) / np.where(is_inside, y, 1))
    return np.where(is_inside | ((x == 0) & (y >= 0)) | np.isnan(x + y), inside + 0 * y, np.inf)


def _huber(delta: Any, r: Any) -> Any:
    loss = np.where(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta))
    return np.where(delta < 0, np.inf, loss)


def _boxcox(logarithm: Any, power: Any) -> Any:
    """At a power of 0, the first terms of the series keep its derivatives right."""
    product = power * logarithm
    series = logarithm * (1 + product / 2 * (1 + product / 3 * (1 + product / 4)))
    return np.where(power == 0, series, np.expm1(product) / np.where(power == 0, 1, power))


def _betaln(a: Any, b: Any) -> Any:
    return call("gammaln", a) + call("gammaln", b) - call("gammaln", a + b)


def _gamma(x: Any) -> Any:
    magnitude = np.exp(call("gammaln", x))
    return np.where((x < 0) & (np.floor(x) % 2 == 1), -magnitude, magnitude)


UFUNCS: dict[str, Callable[..., Any]] = {
    "logit": lambda x: np.log(x) - np.log1p(-x),
    "entr": lambda x: np.where(x < 0, -np.inf, -call("xlogy", x, x)),
    "rel_entr": _rel_entr,
    "kl_div": lambda x, y: _rel_entr(x, y) - x + y,
    "exp10": lambda x: 10.0**x,
    "cosm1": lambda x: -2 * np.sin(x / 2) ** 2,
    "huber": _huber,
    "pseudo_huber": lambda delta, r: delta * delta * np.expm1(0.5 * np.log1p((r / delta) ** 2)),
    "boxcox": lambda x, power: _boxcox(np.log(x), power),
    "boxcox1p": lambda x, power: _boxcox(np.log1p(x), power),
    "psi": lambda x: call("polygamma", x, 0),
    "gamma": _gamma,
    "betaln": _betaln,
    "beta": lambda a, b: _gamma(a) * _gamma(b) / _gamma(a + b),
}
