"""NumPy's rounding, interpolation, integration and polynomials."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait._src.model.functional.arrays.operands import (
    along,
    array,
    axes_of,
    call,
    expect_choice,
    operand,
    real,
    traced,
)


def round(a: Any, decimals: int = 0) -> Any:
    return traced(call("rint", real(a), decimals), a.dtype) if a.dtype.kind == "f" or decimals < 0 else a


around = round


def fix(x: Any) -> Any:
    return np.trunc(x)


def sinc(x: Any) -> Any:
    return call("sinc", real(x))


def isposinf(x: Any) -> Any:
    return x == np.inf


def isneginf(x: Any) -> Any:
    return x == -np.inf


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = operand(a), operand(b)
    is_close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return is_close | (np.isnan(a) & np.isnan(b)) if equal_nan else is_close


def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    steps = np.diff(p, axis=axis, prepend=p[along(axis, slice(1))])
    turns = np.sign(steps) * np.ceil(abs(steps) / period - 0.5)
    return p - period * np.cumsum(turns if discont is None else np.where(abs(steps) < discont, 0, turns), axis)


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    x, xp, fp = (traced(each, np.float64) for each in (x, xp, fp))
    if period is not None:
        order = np.argsort(xp % abs(period))
        x, xp, fp = x % abs(period), xp[order] % abs(period), np.pad(fp[order], 1, "wrap")
        xp = np.concatenate([xp[-1:] - abs(period), xp, xp[:1] + abs(period)])
    after = np.clip(np.searchsorted(xp, x, "right"), min(1, len(xp) - 1), len(xp) - 1)
    before = np.maximum(after - 1, 0)
    width = xp[after] - xp[before]
    inside = np.where((x < xp[0]) | (x > xp[-1]), xp[before], x)
    share = np.where(width == 0, 1, (inside - xp[before]) / np.where(width == 0, 1, width))
    line = fp[before] + share * (fp[after] - fp[before])
    line = np.where(x < xp[0], fp[0] if left is None else left, line)
    return np.where(x > xp[-1], fp[-1] if right is None else right, line)


def _along_last(x: Any, axis: int) -> Any:
    return x if x.ndim == 1 else np.moveaxis(x, axis, -1)


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = np.moveaxis(traced(y), axis, -1)
    widths = operand(dx) if x is None else np.diff(_along_last(array(x), axis))
    return np.sum(widths * (y[..., 1:] + y[..., :-1]) / 2.0, -1)


trapz = trapezoid


def _slopes(f: Any, spacing: Any, edge_order: int) -> Any:
    """Along the last axis. The slope of the parabola through three points is a blend of those of its two chords."""
    count = f.shape[-1]
    widths = (
        np.diff(traced(spacing, f.dtype)) if np.ndim(spacing) else np.broadcast_to(traced(spacing, f.dtype), count - 1)
    )
    chords = np.diff(f) / widths
    bends = np.diff(chords) / (widths[:-1] + widths[1:])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * widths[0], last + bends[..., -1:] * widths[-1]
    return np.concatenate([first, chords[..., :-1] + bends * widths[:-1], last], -1)


def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    expect_choice("gradient", "edge_order", edge_order, 1, 2)
    f = real(f)
    axes = axes_of(f, axis)
    spacings = varargs if len(varargs) > 1 else (varargs or (1.0,)) * len(axes)
    results = tuple(
        np.moveaxis(_slopes(np.moveaxis(f, each, -1), operand(spacing), edge_order), -1, each)
        for each, spacing in zip(axes, spacings, strict=True)
    )
    return results[0] if len(results) == 1 else results


def polyval(p: Any, x: Any) -> Any:
    x = array(x)
    result = np.zeros_like(x)
    for coefficient in array(p):
        result = result * x + coefficient
    return result


def polyadd(a1: Any, a2: Any) -> Any:
    first, second = np.atleast_1d(array(a1), array(a2))
    length = max(len(first), len(second))
    return np.pad(first, (length - len(first), 0)) + np.pad(second, (length - len(second), 0))


def polysub(a1: Any, a2: Any) -> Any:
    return polyadd(a1, -array(a2))


def polymul(a1: Any, a2: Any) -> Any:
    return np.convolve(a1, a2)


def poly(seq_of_zeros: Any) -> Any:
    expect_choice("poly", "seq_of_zeros.ndim", seq_of_zeros.ndim, 1)
    coefficients = np.ones(1, seq_of_zeros.dtype)
    for root in seq_of_zeros:
        coefficients = np.pad(coefficients, (0, 1)) - root * np.pad(coefficients, (1, 0))
    return coefficients


def polyder(p: Any, m: int = 1) -> Any:
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


def polyint(p: Any, m: int = 1) -> Any:
    for _ in range(m):
        p = np.append(p / np.arange(len(p), 0, -1), 0)
    return p


def polyfit(x: Any, y: Any, deg: int, *, w: Any = None) -> Any:
    powers, y = np.vander(real(x), deg + 1), real(y)
    if w is not None:
        powers, y = powers * array(w)[:, None], (y.T * array(w)).T
    scales = np.linalg.norm(powers, axis=0)
    return (np.linalg.lstsq(powers / scales, y)[0].T / scales).T
