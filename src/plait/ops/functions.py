"""Functions, blocks and user-defined operations.

A `Function` is a graph of operations, which can be evaluated, differentiated, cloned and saved. A block is a graph that
appears as one operation, and a `UserFunction` is an operation whose value and gradient you compute in Python.
"""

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
