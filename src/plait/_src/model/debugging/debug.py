"""Stepping through a model, and switches for looking into one."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TextIO

from plait._src.base.errors import entry_point
from plait._src.base.files import FilePath
from plait._src.base.location import warn_at_user_line
from plait._src.model.debugging.console import Console
from plait._src.model.debugging.taps import with_taps
from plait._src.model.graph.function import Function
from plait._src.model.graph.search import depth_first_search
from plait._src.model.graph.upward import late


@entry_point
def debug_model(
    model: Function,
    in_stream: TextIO | None = None,
    out_stream: TextIO | None = None,
    exit_func: Callable[[int], object] | None = None,
) -> Function:
    r"""A copy of `model` that stops at a prompt for each value and each gradient. Type `help` there.

    It shares the model's inputs and parameters, and can be evaluated or trained in its place. At the prompt, `p` prints
    the value, `n` goes to the next, `u NAME` goes on until a name, and `c` goes on for good. Blocks, such as layers,
    stay closed.

    Args:
        model: The function to step through.
        in_stream: Where the commands are read. None is the standard input.
        out_stream: Where the prompt and the values are written. None is the standard output.
        exit_func: Called with 0 for the command `q`. None is `sys.exit`.

    Example:
        >>> import io
        >>> commands, log = io.StringIO("p\nc\n"), io.StringIO()
        >>> y = P.debugging.debug_model(P.square(P.input_variable(1)), commands, log)
        >>> y.eval([[3]]).tolist(), "[[3.]]" in log.getvalue()
        ([[9.0]], True)
    """
    names = {item.name for item in depth_first_search(model, lambda item: bool(item.name))}
    reader = sys.stdin if in_stream is None else in_stream
    writer = sys.stdout if out_stream is None else out_stream
    return with_taps(model, Console(reader, writer, exit_func or sys.exit, names))


@entry_point
def save_as_legacy_model(root_op: Function, filename: FilePath) -> None:
    """Save the model `root_op` to `filename` in CNTK's version 1 format, which `load_model` also reads.

    The format has no blocks, integers or dropout rates, and lacks some operations. The model loads in CNTK's dialect.

    Example:
        >>> P.debugging.save_as_legacy_model(P.layers.Dense(1, init=2)(P.input_variable(2)), "old.model")
        >>> P.load_model("old.model").parameters[0].value.tolist()
        [[2.0], [2.0]]
    """
    late("formats.models").save_legacy_model(root_op, filename)


def set_checked_mode(enable: bool) -> None:
    """A tuning hint with no effect, whatever `enable` is: shapes, lengths and indices are always checked.

    For NaNs, see `set_nan_check`.
    """


def set_computation_network_trace_level(level: int) -> None:
    """A hint with no effect, at any `level`. `explain` shows how a model is compiled."""


def set_node_timing(enable: bool) -> None:
    """With `enable`, this only warns: operations are fused, so they have no times of their own. See `Profile`."""
    if enable:
        message = "set_node_timing has no effect, since operations are fused; debugging.Profile times the kernels"
        warn_at_user_line(message)
