"""Functions, blocks and user-defined operations."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from plait._src.base.errors import UnsupportedError, entry_point
from plait._src.engine.runtime.devices import DeviceDescriptor
from plait._src.model.graph.cloning import CloneMethod
from plait._src.model.graph.function import Function, ModelFormat
from plait._src.model.graph.user_function import UserFunction


def BlockFunction(op_name: str, name: str) -> Callable[[Callable[..., Any]], Function]:
    """A decorator like `@Function` whose graph appears as one operation of the kind `op_name`."""
    return lambda f: Function(f, make_block=True, op_name=op_name, name=name)


@entry_point
def load_model(
    model: Any, device: DeviceDescriptor | None = None, format: ModelFormat = ModelFormat.CNTKv2
) -> Function:
    """Read a model from a file, or from the bytes of one."""
    return Function.load(model, device, format)


@entry_point
def register_native_user_function(op_id: str, module_name: str, factory_method_name: str) -> NoReturn:
    """Refused: a plug-in that was compiled against CNTK's library cannot run in Plait."""
    _refuse_plug_in("register_native_user_function", op_id)


@entry_point
def native_user_function(
    op_id: str,
    operands: Sequence[Any],
    attributes: Mapping[str, Any] | None = None,
    user_function_instance_name: str = "",
) -> NoReturn:
    """Refused: a plug-in that was compiled against CNTK's library cannot run in Plait."""
    _refuse_plug_in("native_user_function", op_id)


def _refuse_plug_in(function: str, op_id: str) -> NoReturn:
    raise UnsupportedError(
        f"{function}: native plug-ins such as {op_id!r} are not supported",
        hint="Compose the operation from others, which Plait compiles, or write it as a UserFunction.",
    )


__all__ = [
    "BlockFunction",
    "CloneMethod",
    "Function",
    "ModelFormat",
    "UserFunction",
    "load_model",
    "native_user_function",
    "register_native_user_function",
]
