"""Operators on complex tensors, as PyTorch code on their real and imaginary parts.

A rule takes the operator, an example of its result, and its arguments. PyTorch's gradient of a complex tensor is the
pair of its parts' gradients, so derivatives need no rules.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map


class Pair(NamedTuple):
    """The parts of a complex tensor or number."""

    real: Any
    imag: Any


def parts_of(x: Any) -> list[Any]:
    return list(x) if isinstance(x, Pair) else [x]


def _is_complex(x: object) -> bool:
    return isinstance(x, Pair | complex)


def _pair(x: Any) -> Pair:
    if _is_complex(x):
        return Pair(x.real, x.imag)
    return Pair(x, torch.zeros_like(x) if isinstance(x, Tensor) else 0)


def _fitted(example: Tensor, real: Any, imag: Any) -> Pair:
    """In the shape and the precision of the result."""
    dtype = example.dtype.to_real()
    parts = (x.to(dtype) if isinstance(x, Tensor) else torch.scalar_tensor(x, dtype=dtype) for x in (real, imag))
    return Pair(*(x.expand(example.shape) for x in parts))


def _on_each_part(*positions: int) -> Callable[..., Any]:
    """The rule for an operator that is linear in the arguments at these positions."""

    def rule(op: Any, example: Any, *args: Any, **options: Any) -> Any:
        if isinstance(options.get("dtype"), torch.dtype):
            options["dtype"] = options["dtype"].to_real()
        parts = []
        for part in range(2):
            chosen = [
                tree_map(lambda x, part=part: _pair(x)[part], x, is_leaf=_is_complex) if n in positions else x
                for n, x in enumerate(args)
            ]
            parts.append(op(*chosen, **options))
        return Pair(*parts) if isinstance(example, Tensor) else list(map(Pair, *parts))

    return rule


def _product(multiply: Callable[[Any, Any], Any], x: Any, y: Any) -> Pair:
    if not _is_complex(x):
        return Pair(multiply(x, y.real), multiply(x, y.imag)) if _is_complex(y) else _pair(multiply(x, y))
    if not _is_complex(y):
        return Pair(multiply(x.real, y), multiply(x.imag, y))
    real = multiply(x.real, y.real) - multiply(x.imag, y.imag)
    return Pair(real, multiply(x.real, y.imag) + multiply(x.imag, y.real))


def _times(x: Any, y: Any) -> Pair:
    return _product(lambda left, right: left * right, x, y)


def _plus(x: Any, y: Any, alpha: Any = 1) -> Pair:
    if alpha != 1:
        y = _times(y, alpha) if _is_complex(y) or _is_complex(alpha) else y * alpha
    if not _is_complex(x):
        return Pair(x + y.real, y.imag) if _is_complex(y) else _pair(x + y)
    return Pair(x.real + y.real, x.imag + y.imag) if _is_complex(y) else Pair(x.real + y, x.imag)


def _over(x: Any, y: Any) -> Pair:
    if not _is_complex(y):
        return Pair(x.real / y, x.imag / y)
    if isinstance(y, complex):
        return _times(x, 1 / y)
    # Scaled, so that the squares neither overflow nor vanish.
    scale = torch.maximum(y.real.abs(), y.imag.abs()).detach()
    real, imag = y.real / scale, y.imag / scale
    return _over(_times(x, Pair(real, -imag)), (real * real + imag * imag) * scale)


def _abs(x: Pair) -> Tensor:
    """At zero the gradient is zero."""
    is_zero = (x.real == 0) & (x.imag == 0)
    return torch.where(is_zero, 0, torch.hypot(torch.where(is_zero, 1, x.real), x.imag))


def _angle(x: Pair) -> Tensor:
    is_zero = (x.real == 0) & (x.imag == 0)
    at_zero = torch.atan2(x.imag, x.real).detach()
    return torch.where(is_zero, at_zero, torch.atan2(x.imag, torch.where(is_zero, 1, x.real)))


def _polar(size: Tensor, angle: Tensor) -> Pair:
    return Pair(size * angle.cos(), size * angle.sin())


def _polar_of_any_size(size: Tensor, angle: Tensor) -> Pair:
    """PyTorch's gradient is that of the size's magnitude, so it turns round for a negative size, and is 0 at 0."""
    constant = size.detach()
    return _polar(torch.where(size > 0, size, torch.where(size < 0, 2 * constant - size, constant)), angle)


def _exp(x: Pair) -> Pair:
    return _polar(x.real.exp(), x.imag)


def _expm1(x: Pair) -> Pair:
    real = x.real.expm1() * x.imag.cos() - 2 * (x.imag / 2).sin().square()
    return Pair(real, x.real.exp() * x.imag.sin())


def _log(x: Pair) -> Pair:
    return Pair(_abs(x).log(), _angle(x))


def _tanh(x: Pair) -> Pair:
    hyperbolic, circular = x.real.tanh(), x.imag.tan()
    return _over(Pair(hyperbolic, circular), Pair(torch.ones_like(circular), hyperbolic * circular))


def _sigmoid(x: Pair) -> Pair:
    return _plus(_times(_tanh(_times(x, 0.5)), 0.5), 0.5)


def _sign(x: Pair) -> Pair:
    size = _abs(x)
    return _times(x, torch.where(size == 0, 0, 1 / torch.where(size == 0, 1, size)))


def _power(x: Any, exponent: Any) -> Pair:
    if isinstance(exponent, int | float) and exponent in range(1, 9):
        return x if exponent == 1 else _times(x, _power(x, exponent - 1))
    if isinstance(x, Tensor | Pair):
        x = _pair(x)
        is_zero = (x.real == 0) & (x.imag == 0)
        found = _exp(_times(_log(Pair(torch.where(is_zero, 1, x.real), x.imag)), exponent))
        real, imag = _pair(exponent)
        at_zero = torch.where(
            is_zero & (real == 0) & (imag == 0), 1.0, torch.where(is_zero & (real > 0), 0.0, math.nan)
        )
        return Pair(torch.where(is_zero, at_zero, found.real), found.imag)
    return _exp(_times(exponent, complex(math.log(abs(x)), math.atan2(x.imag, x.real))))


def _elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    def rule(op: Any, example: Tensor, *args: Any, **options: Any) -> Any:
        found = function(*args, **options)
        return _fitted(example, *found) if example.is_complex() else found

    return rule


def _converted(op: Any, example: Tensor, x: Any, **options: Any) -> Any:
    if example.is_complex():
        return _fitted(example, x.real, x.imag) if _is_complex(x) else _fitted(example, x, 0)
    return (x.real != 0) | (x.imag != 0) if example.dtype is torch.bool else x.real.to(example.dtype)


def _filled(op: Any, example: Tensor, *args: Any, **options: Any) -> Any:
    value = args[-1] if "full" in op.name() or "fill" in op.name() or "scalar" in op.name() else 0
    if not example.is_complex():
        return torch.full(example.shape, value, dtype=example.dtype)
    return _fitted(example, *_pair(value))


def _constant(op: Any, example: Tensor, data: Tensor) -> Pair:
    with _disable_current_modes():
        value = complex(data.item()) if data.numel() == 1 else None
    if value is None:
        raise NotImplementedError
    return _fitted(example, value.real, value.imag)


def _normal(op: Any, example: Tensor, *args: Any, **options: Any) -> Pair:
    return Pair(*(torch.randn(example.shape, dtype=example.dtype.to_real()) * math.sqrt(0.5) for _ in range(2)))


def _addmm(op: Any, example: Tensor, bias: Pair, x: Pair, y: Pair, beta: Any = 1, alpha: Any = 1) -> Pair:
    product = _times(_product(torch.mm, x, y), alpha)
    return product if beta == 0 else _plus(product, bias, beta)


_REARRANGING = (
    *("view", "_unsafe_view", "squeeze", "unsqueeze", "expand", "t", "transpose", "permute", "repeat", "flip", "roll"),
    *("slice", "select", "split_with_sizes", "split", "unbind", "cat", "diagonal", "unfold", "tril", "triu", "detach"),
    *("index", "index_select", "gather", "embedding", "neg", "sum", "mean", "cumsum"),
)

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "add": _plus,
    "sub": lambda x, y, alpha=1: _plus(x, y, -alpha),
    "rsub": lambda x, y, alpha=1: _plus(y, x, -alpha),
    "mul": _times,
    "div": _over,
    "reciprocal": lambda x: _over(1, x),
    "pow": _power,
    "sqrt": lambda x: _polar(_abs(x).sqrt(), _angle(x) / 2),
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "sin": lambda x: Pair(x.real.sin() * x.imag.cosh(), x.real.cos() * x.imag.sinh()),
    "cos": lambda x: Pair(x.real.cos() * x.imag.cosh(), -x.real.sin() * x.imag.sinh()),
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "abs": _abs,
    "angle": _angle,
    "sgn": _sign,
    "polar": _polar_of_any_size,
    "complex": Pair,
    **dict.fromkeys(("_conj", "_conj_physical", "conj_physical"), lambda x: Pair(x.real, -x.imag)),
    "copy": lambda _, x, non_blocking=False: _pair(x),
    "eq": lambda x, y: (_pair(x).real == _pair(y).real) & (_pair(x).imag == _pair(y).imag),
    "ne": lambda x, y: (_pair(x).real != _pair(y).real) | (_pair(x).imag != _pair(y).imag),
    "isnan": lambda x: x.real.isnan() | x.imag.isnan(),
    "mm": lambda x, y: _product(torch.mm, x, y),
    "bmm": lambda x, y: _product(torch.bmm, x, y),
    "view_as_real": lambda x: torch.stack(x, -1),
    "view_as_complex": lambda x: x.unbind(-1),
}

COMPLEX_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_REARRANGING, _on_each_part(0)),
    **dict.fromkeys(("slice_scatter", "select_scatter"), _on_each_part(0, 1)),
    **dict.fromkeys(("index_put", "constant_pad_nd"), _on_each_part(0, 2)),
    "where": _on_each_part(1, 2),
    **{name: _elementwise(function) for name, function in _ELEMENTWISE.items()},
    **dict.fromkeys(("_to_copy", "prims::convert_element_type"), _converted),
    **dict.fromkeys(("full", "full_like", "fill", "scalar_tensor", "empty", "empty_like"), _filled),
    **dict.fromkeys(("randn", "randn_like"), _normal),
    "lift_fresh_copy": _constant,
    "addmm": _addmm,
}
