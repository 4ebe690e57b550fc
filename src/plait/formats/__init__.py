"""Files of models and weights. The modules behind these functions are imported when one is first called."""

from __future__ import annotations

import importlib
from typing import Any

from plait.formats.weights import load_weights, save_weights

__all__ = ["load_weights", "save_weights"]


def __getattr__(name: str) -> Any:
    if name in ("load_model", "restore_model", "save_legacy_model", "save_model"):
        return getattr(importlib.import_module("plait.formats.models"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
