"""The gamma function, the normal distribution's integral, Bessel's functions, and orthogonal polynomials."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from plait._src import tensor
from plait._src.engine.ir.types import FLOAT64
from plait._src.engine.ir.value import Value
from plait._src.torch.operators.elementwise import promoting
from plait._src.torch.operators.site import Rule, Site

_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "lgamma": tensor.gammaln,
    "digamma": partial(tensor.polygamma, order=0),
    "erfinv": tensor.erfinv,
    "i0": tensor.i0,
    **{f"special_{name}": tensor.BY_NAME[name] for name in ("erfcx", "log_ndtr", "ndtri", "i0e", "i1", "i1e", "zeta")},
}

_Next: TypeAlias = Callable[[Value, int, Value, Value], Value]
"""From the place, a degree, and the polynomials of that degree and the one below, to that of the next degree."""
_HIGHEST_DEGREE = 64
"""Where the degree is a tensor, every polynomial up to this one is computed."""


def _next_chebyshev(x: Value, degree: int, last: Value, earlier: Value) -> Value:
    return 2 * x * last - earlier


_POLYNOMIALS: dict[str, tuple[tuple[int, int], _Next]] = {
    "chebyshev_polynomial_t": ((1, 0), _next_chebyshev),
    "chebyshev_polynomial_u": ((2, 0), _next_chebyshev),
    "chebyshev_polynomial_v": ((2, -1), _next_chebyshev),
    "chebyshev_polynomial_w": ((2, 1), _next_chebyshev),
    "hermite_polynomial_h": ((2, 0), lambda x, n, last, earlier: 2 * (x * last - n * earlier)),
    "hermite_polynomial_he": ((1, 0), lambda x, n, last, earlier: x * last - n * earlier),
    "laguerre_polynomial_l": ((-1, 1), lambda x, n, last, earlier: ((2 * n + 1 - x) * last - n * earlier) / (n + 1)),
    "legendre_polynomial_p": ((1, 0), lambda x, n, last, earlier: ((2 * n + 1) * x * last - n * earlier) / (n + 1)),
}
"""The slope and the offset of the one of the first degree, and the recurrence."""


def _polynomial(name: str, is_shifted: bool, at: Site, x: Value | float, degree: Value | float) -> Value:
    """PyTorch rounds the degree towards zero, and a negative one gives 0."""
    (slope, offset), following = _POLYNOMIALS[name]
    highest = _HIGHEST_DEGREE if isinstance(degree, Value) else int(degree)
    x, degree = at.number(x).cast(FLOAT64), tensor.trunc(at.number(degree))
    complaint = f"{at.title} is given a tensor of degrees over {highest}, which is Plait's limit"
    at.context.forbid(tensor.greater(degree, highest), complaint, at.location)
    x = 2 * x - 1 if is_shifted else x
    earlier, last = x.full(1), slope * x + offset
    result = tensor.where(tensor.equal(degree, 0), earlier, 0)
    for n in range(1, highest + 1):
        result = tensor.where(tensor.equal(degree, n), last, result)
        earlier, last = last, following(x, n, last, earlier)
    return result


_OF_VALUES: dict[str, Rule] = {
    "special_modified_bessel_i0": promoting(tensor.i0),
    "special_modified_bessel_i1": promoting(tensor.i1),
    "special_spherical_bessel_j0": promoting(lambda x: tensor.sinc(x.cast(FLOAT64) / math.pi)),
    **{f"special_{name}": partial(_polynomial, name, False) for name in _POLYNOMIALS},
    **{f"special_shifted_{name}": partial(_polynomial, name, True) for name in _POLYNOMIALS if "chebyshev" in name},
}

TAKING_FORMULAS = tuple(_OF_VALUES)
"""Whether these have a gradient at all depends on the version of PyTorch."""

RULES: dict[str, Rule] = {
    **{name: promoting(function) for name, function in _FUNCTIONS.items()},
    **_OF_VALUES,
    "polygamma": lambda at, order, x: tensor.polygamma(at.number(x), order),
}
