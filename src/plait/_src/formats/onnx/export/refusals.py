"""Naming what ONNX cannot express."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from plait._src.base.errors import UnsupportedError
from plait._src.base.location import Location
from plait._src.model.graph.operation import Operation
from plait._src.model.graph.user_operation import UserDefined


def check_exportable(operation: Operation) -> None:
    if isinstance(operation, UserDefined):
        reason, hint = "it is written in Python", "Compose it from Plait's operations."
    elif operation.assigns_last:
        reason, hint = "an ONNX model cannot change its own weights", ""
    else:
        return
    raise UnsupportedError(f"cannot export {operation.title} to ONNX, because {reason}", hint=hint)


@contextmanager
def refusing(location: Location) -> Iterator[None]:
    """Complete an `UnsupportedError` that only says what it met."""
    try:
        yield
    except UnsupportedError as error:
        raise UnsupportedError(
            f"cannot export to ONNX: it has no way to express {error.message}", at=location
        ) from None
