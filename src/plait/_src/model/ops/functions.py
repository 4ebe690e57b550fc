"""Functions, blocks and user-defined operations."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from plait._src.base.errors import UnsupportedError, entry_point
from plait._src.base.files import FilePath
from plait._src.engine.runtime.devices import DeviceDescriptor
from plait._src.model.graph.cloning import CloneMethod
from plait._src.model.graph.conveniences import ModelFormat
from plait._src.model.graph.function import Function, TensorLike
from plait._src.model.graph.user_function import UserFunction


def BlockFunction(op_name: str, name: str) -> Callable[[Callable[..., Any]], Function]:
    """A decorator like `@Function` whose graph appears as one operation, in searches, drawings and files.

    Args:
        op_name: The kind of operation that the block shows as.
        name: The block's own name, by which `model.<name>` finds it. It may be empty.

    Example:
        >>> @P.BlockFunction("Swish", "gate")
        ... def swish(x):
        ...     return x * P.sigmoid(x)
        >>> y = swish(P.input_variable(3))
        >>> y.root_function.op_name, y.name
        ('Swish', 'gate')
    """
    return lambda f: Function(f, make_block=True, op_name=op_name, name=name)


@entry_point
def load_model(
    model: FilePath | bytes, device: DeviceDescriptor | None = None, format: ModelFormat = ModelFormat.CNTKv2
) -> Function:
    """Read a model that Plait or CNTK saved, or one in ONNX. It is the same as `Function.load`.

    Args:
        model: The file's name, or its bytes.
        device: It has no effect here: the device is chosen when the model runs.
        format: `ModelFormat.ONNX` for an ONNX file. The default reads the others.

    Example:
        >>> x = P.input_variable(2)
        >>> (x * P.parameter(init=[2, 3])).save("scaling.model")
        >>> P.load_model("scaling.model").eval([[1, 10]]).tolist()
        [[2.0, 30.0]]
    """
    return Function.load(model, device, format)


@entry_point
def register_native_user_function(op_id: str, module_name: str, factory_method_name: str) -> NoReturn:
    """Refused: a plug-in that was compiled against CNTK's library cannot run in Plait.

    It raises `UnsupportedError`, whatever `op_id`, `module_name` and `factory_method_name` are. Compose the operation
    from others, or write it as a `UserFunction`.
    """
    _refuse_plug_in("register_native_user_function", op_id)


@entry_point
def native_user_function(
    op_id: str,
    operands: Sequence[TensorLike],
    attributes: Mapping[str, object] | None = None,
    user_function_instance_name: str = "",
) -> NoReturn:
    """Refused: a plug-in that was compiled against CNTK's library cannot run in Plait.

    It raises `UnsupportedError`, whatever `op_id`, `operands`, `attributes` and `user_function_instance_name` are.
    Compose the operation from others, or write it as a `UserFunction`.
    """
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
