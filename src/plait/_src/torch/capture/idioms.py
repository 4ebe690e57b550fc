"""Teaching Dynamo, for the time of a capture, some idioms that are common in cells and that it does not follow."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch._dynamo import symbolic_convert, variables
from torch._dynamo.guards import GuardBuilder
from torch._dynamo.source import AttrSource
from torch._dynamo.symbolic_convert import InstructionTranslatorBase
from torch._dynamo.variables.builder import VariableBuilder
from torch.autograd import Variable
from torch.distributions import constraints
from torch.distributions.utils import lazy_property


def _asserted(valid: Tensor) -> bool:
    """torch.distributions branches on its arguments only to raise an error, which an assertion does as well."""
    torch._assert_async(valid.all(), "a distribution is given a value that does not satisfy its constraint")
    return True


def _is_dependent(constraint: object) -> bool:
    return isinstance(constraint, constraints._Dependent)


def _no_fast_path() -> bool:
    """Attention's is one operator, which has no decomposition."""
    return False


def _getenv(key: str, default: object = None) -> object:
    """Dynamo does not guard what the standard library's own code reads."""
    return os.environ.get(key, default)


def _variable(data: Tensor, requires_grad: bool = False) -> Tensor:
    return data.detach().requires_grad_() if requires_grad else data.detach()


def _is_positive_definite(x: Tensor) -> Tensor:
    """PyTorch's own check branches on the symmetry."""
    return torch.isclose(x, x.mT, atol=1e-6).all(-1).all(-1) & (torch.linalg.cholesky_ex(x).info == 0)


_SUBSTITUTES: dict[int, Any] = {
    id(torch._is_all_true): _asserted,
    id(constraints.is_dependent): _is_dependent,
    id(constraints._PositiveDefinite.check): _is_positive_definite,
    id(torch.backends.mha.get_fastpath_enabled): _no_fast_path,
    id(os.getenv): _getenv,
    id(Variable): _variable,
}
_OTHER_PURE_FUNCTIONS = set(map(id, (np.prod, np.sum, np.round, np.float32, np.float64)))


@contextlib.contextmanager
def following_idioms() -> Iterator[None]:
    with _seeing_plain_values(), _making_other_calls(), _reading_attributes_of_functions(), _comparing_with_none():
        yield


def _seeing_plain_values() -> contextlib.AbstractContextManager[Any]:
    wrap = VariableBuilder.__call__

    def wrap_plain(builder: Any, value: Any) -> Any:
        if isinstance(value, lazy_property):  # Before PyTorch 2.16 its guard fails at once.
            return variables.UserDefinedObjectVariable(value)
        if type(value) in (np.float32, np.float64, np.int32, np.int64):
            builder.install_guards(GuardBuilder.EQUALS_MATCH)
            return variables.ConstantVariable.create(value.item())
        return wrap(builder, value)

    return mock.patch.object(VariableBuilder, "__call__", wrap_plain)


def _value_of(variable: Any) -> Any:
    variable = variable.realize()
    if isinstance(variable, variables.UserMethodVariable):
        return variable.get_function()
    fields = vars(variable)
    return fields.get("fn", fields.get("value"))


def _making_other_calls() -> contextlib.AbstractContextManager[Any]:
    call = InstructionTranslatorBase.call_function

    def call_other(translator: Any, function: Any, args: Any, kwargs: Any) -> None:
        value = _value_of(function)
        if id(value) in _SUBSTITUTES:
            function = variables.UserFunctionVariable(_SUBSTITUTES[id(value)])
        if value is isinstance and _value_of(args[1]) is Variable:
            args = [args[0], variables.UserDefinedClassVariable(Tensor)]
        # Dynamo would make `np.sqrt(width)` a tensor, which no shape and no branch can use.
        is_pure = isinstance(value, np.ufunc) or id(value) in _OTHER_PURE_FUNCTIONS
        if is_pure and not kwargs and all(x.is_python_constant() for x in args):
            result = value(*(x.as_python_constant() for x in args))
            if isinstance(result, np.generic):
                translator.push(variables.ConstantVariable.create(result.item()))
                return
        call(translator, function, args, kwargs)

    return mock.patch.object(InstructionTranslatorBase, "call_function", call_other)


def _comparing_with_none() -> contextlib.AbstractContextManager[Any]:
    """snnTorch asks whether a tensor `== None`, which the Dynamo of PyTorch 2.11 cannot answer."""
    if torch.__version__ >= "2.13":
        return contextlib.nullcontext()
    handlers = dict(symbolic_convert.compare_op_handlers)

    def compare(symbol: str, translator: Any, args: Any, kwargs: Any) -> Any:
        has_none = any(x.is_python_constant() and x.as_python_constant() is None for x in args)
        if has_none and any(x.is_tensor() for x in args):
            return variables.ConstantVariable.create(symbol == "!=")
        return handlers[symbol](translator, args, kwargs)

    ours = {symbol: functools.partial(compare, symbol) for symbol in ("==", "!=")}
    return mock.patch.dict(symbolic_convert.compare_op_handlers, ours)


def _reading_attributes_of_functions() -> contextlib.AbstractContextManager[Any]:
    """The steepness of a surrogate gradient is often an attribute of its `autograd.Function`."""
    load = InstructionTranslatorBase._load_attr

    def load_also_of_function(translator: Any, attribute: Any) -> None:
        owner, name = translator.stack[-1].realize(), getattr(attribute, "argval", attribute)
        if isinstance(owner, variables.AutogradFunctionVariable) and owner.source is not None:
            value = inspect.getattr_static(owner.fn_cls, name, None)
            if isinstance(value, bool | int | float | str | tuple | Tensor):
                translator.stack[-1] = VariableBuilder(translator, AttrSource(owner.source, name))(value)
                return
        load(translator, attribute)

    return mock.patch.object(InstructionTranslatorBase, "_load_attr", load_also_of_function)
