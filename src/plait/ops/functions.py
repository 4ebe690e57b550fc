"""Functions, blocks and user-defined operations."""

from plait._src.model.ops.functions import (
    BlockFunction,
    CloneMethod,
    Function,
    ModelFormat,
    UserFunction,
    load_model,
    native_user_function,
    register_native_user_function,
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
