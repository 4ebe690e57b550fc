"""Settings and arrays, described as `nnet3-info` describes them. Kaldi's scripts parse this form."""

from __future__ import annotations

import numpy as np

from plait._src.kaldi.tokens import Array

_PERCENTILES = ((0, 1, 2, 5), (10, 20, 50, 80, 90), (95, 98, 99, 100))


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float | np.floating) else str(value)


def settings(**values: object) -> list[str]:
    return [f"{name.replace('_', '-')}={_shown(value)}" for name, value in values.items()]


def attributes(owner: object, names: str) -> list[str]:
    return settings(**{name: getattr(owner, name) for name in names.split()})


def _brief(value: float) -> str:
    if 10 <= abs(value) < 10000:
        return f"{value:.0f}"
    return f"{value:.1f}" if abs(value) >= 0.995 else f"{value:.2f}" if abs(value) >= 0.01 else f"{value:.1g}"


def summary(values: Array) -> str:
    if len(values) < 10:
        return "[ " + "".join(_brief(x) + " " for x in values) + "]"
    ordered = np.sort(values).astype(np.float64)
    names = " ".join(",".join(map(str, group)) for group in _PERCENTILES)
    found = " ".join(",".join(_brief(ordered[(len(values) - 1) * p // 100]) for p in group) for group in _PERCENTILES)
    return f"[percentiles({names})=({found}), mean={ordered.mean():.3g}, stddev={ordered.std():.3g}]"


def spread(name: str, values: Array) -> str:
    return f"{name}-{{mean,stddev}}={values.mean(dtype=np.float64):.4g},{values.std(dtype=np.float64):.4g}"


def rms(name: str, values: Array) -> str:
    return f"{name}-rms={np.sqrt(np.square(values, dtype=np.float64).mean()):.4g}"


def norms(name: str, matrix: Array) -> list[str]:
    rows, columns = (summary(np.linalg.norm(matrix, axis=axis)) for axis in (1, 0))
    return [rms(name, matrix), f"{name}-row-norms={rows}", f"{name}-col-norms={columns}"]
