"""Stepping through a model, and switches for looking into one."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any, TextIO

from plait._src.base.errors import entry_point
from plait._src.base.location import warn_at_user_line
from plait._src.model.debugging.console import Console
from plait._src.model.debugging.taps import with_taps
from plait._src.model.graph.function import Function
from plait._src.model.graph.search import depth_first_search
from plait._src.model.graph.upward import late


@entry_point
def debug_model(
    model: Function,
    in_stream: TextIO = sys.stdin,
    out_stream: TextIO = sys.stdout,
    exit_func: Callable[[int], Any] = sys.exit,
) -> Function:
    """A copy of `model` that stops at a prompt for each value and each gradient. Type `help` there.

    It shares the model's inputs and parameters, and can be evaluated or trained in its place.
    """
    names = {item.name for item in depth_first_search(model, lambda item: bool(item.name))}
    return with_taps(model, Console(in_stream, out_stream, exit_func, names))


@entry_point
def save_as_legacy_model(root_op: Function, filename: str | os.PathLike[str]) -> None:
    """Save a model in CNTK's version 1 format."""
    late("formats.models").save_legacy_model(root_op, filename)


def set_checked_mode(enable: bool) -> None:
    """A tuning hint with no effect: shapes, lengths and indices are always checked. For NaNs, see `set_nan_check`."""


def set_computation_network_trace_level(level: int) -> None:
    """A hint with no effect. `explain` shows how a model is compiled."""


def set_node_timing(enable: bool) -> None:
    """Switching this on only warns: operations are fused, so they have no times of their own."""
    if enable:
        message = "set_node_timing has no effect, since operations are fused; debugging.profile times the kernels"
        warn_at_user_line(message)
