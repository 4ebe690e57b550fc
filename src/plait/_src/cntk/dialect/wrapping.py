"""Making a function of `cntk` from one of Plait's."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from plait._src.base.errors import entry_point
from plait._src.model.graph.dialects import Dialect, speaking

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_FIRST_SECTION = re.compile(r"\n\n(?=(?:Args|Returns|Example):\n)|\Z")


def as_cntk(
    function: Callable[_Arguments, _Result], module: str, description: str = ""
) -> Callable[_Arguments, _Result]:
    """All that it builds has CNTK's dialect. `module` is where `pickle` will find it.

    Where Plait's docstring would be untrue, `description` replaces the text above its sections.
    """
    in_dialect = speaking(Dialect.CNTK)(function)
    in_dialect.__module__ = module
    in_dialect.__doc__ = _docstring(inspect.getdoc(function) or "", inspect.cleandoc(description))
    return entry_point(in_dialect)


def _docstring(ours: str, description: str) -> str:
    text, sections = _FIRST_SECTION.split(ours, maxsplit=1)
    whole = f"{description or text}\n\n{sections}".rstrip()
    return re.sub(r"\bP\.", "cntk.", whole)
