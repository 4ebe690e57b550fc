"""Making a function of `cntk` from one of Plait's."""

from __future__ import annotations

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from plait._src.base.errors import entry_point
from plait._src.model.graph.dialects import Dialect, speaking

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def as_cntk(function: Callable[_Arguments, _Result], module: str, doc: str = "") -> Callable[_Arguments, _Result]:
    """All that it builds has CNTK's dialect. `module` is where `pickle` will find it."""
    in_dialect = speaking(Dialect.CNTK)(function)
    in_dialect.__module__, in_dialect.__doc__ = module, doc or function.__doc__
    return entry_point(in_dialect)
