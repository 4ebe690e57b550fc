"""The one place where the graph reaches the layers above it, for the convenience methods of its classes."""

from __future__ import annotations

import importlib
from typing import Any


def late(module: str) -> Any:
    """A module of a higher layer, such as "model.ops". It is imported when a method first needs it."""
    return importlib.import_module(f"plait._src.{module}")
