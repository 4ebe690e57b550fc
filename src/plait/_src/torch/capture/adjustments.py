"""How Dynamo is set up while it captures a cell. Nothing here outlasts the capture."""

from __future__ import annotations

import contextlib
import logging
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch._dynamo
from torch import Tensor
from torch._dynamo import trace_rules
from torch._dynamo.guards import GuardBuilder
from torch._dynamo.symbolic_convert import InliningInstructionTranslator, _import_module
from torch._dynamo.variables.builder import VariableBuilder
from torch._subclasses import FakeTensorMode
from torch._subclasses.fake_impls import op_implementations_dict
from torch.distributions import Distribution

from plait._src.torch.capture.idioms import following_idioms

_SETTINGS = {
    # By default Dynamo saves time by assuming that these never change.
    "skip_nnmodule_hook_guards": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
    "skip_guards_on_constant_func_defaults": False,
    "use_recursive_dict_tags_for_guards": False,
    # Every Python number that the cell reads is guarded, so that a count of the steps is noticed.
    "specialize_int": True,
    "specialize_float": True,
    "computed_lazy_constant_max_nodes": 0,
    # NumPy's random numbers are refused, and not replaced by PyTorch's.
    "use_numpy_random_stream": True,
    # What it would otherwise leave to Python.
    "allow_rnn": True,
    "trace_autograd_ops": True,
    "ignore_logging_functions": {
        print,
        warnings.warn,
        *(getattr(owner, name) for owner in (logging, logging.Logger) for name in ("debug", "info", "warning")),
    },
    # Notes for PyTorch's profiler would cost time in every call.
    "record_runtime_overhead": False,
    # Whatever the user has set for `torch.compile`.
    "replay_side_effects": True,
    "suppress_errors": False,
    "automatic_dynamic_local_pgo": False,
    "recompile_limit": 256,
}


@contextlib.contextmanager
def adjusted_dynamo(is_transformed: bool) -> Iterator[None]:
    settings = {name: value for name, value in _SETTINGS.items() if hasattr(torch._dynamo.config, name)}
    validates = Distribution._validate_args
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(_without_complaints())
        stack.enter_context(torch._dynamo.config.patch(settings))
        # On its first use Dynamo switches the checks of distributions off for the whole process.
        torch._dynamo.eval_frame.TorchPatcher.patch()
        Distribution.set_default_validate_args(validates)
        stack.enter_context(following_idioms())
        stack.enter_context(_guarding_opaque_functions())
        stack.enter_context(_knowing_the_fused_gru_cell())
        if is_transformed:
            stack.enter_context(_seeing_plain_tensors())
        stack.enter_context(_finding_globals_by_identity())
        yield


@contextlib.contextmanager
def _without_complaints() -> Iterator[None]:
    """PyTorch logs the failures that it then raises, and some are expected: a state may be tried in two ways."""
    known = list(logging.root.manager.loggerDict.items())
    loggers = [x for name, x in known if name.startswith("torch.") and isinstance(x, logging.Logger)]

    def is_wanted(record: logging.LogRecord) -> bool:
        return record.levelno < logging.WARNING

    for logger in loggers:
        logger.addFilter(is_wanted)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_wanted)


def _guarding_opaque_functions() -> contextlib.AbstractContextManager[Any]:
    """Dynamo has no guard for `Tensor.__rmul__` or SciPy's functions, and for `allow_in_graph` only one on code."""
    wrap = VariableBuilder.__call__

    def wrap_guarded(builder: Any, value: Any) -> Any:
        is_native = isinstance(value, types.MethodDescriptorType | types.WrapperDescriptorType | np.ufunc)
        if is_native or (isinstance(value, types.FunctionType) and trace_rules.is_callable_allowed(value)):
            builder.install_guards(GuardBuilder.ID_MATCH)
        return wrap(builder, value)

    return mock.patch.object(VariableBuilder, "__call__", wrap_guarded)


def _knowing_the_fused_gru_cell() -> contextlib.AbstractContextManager[Any]:
    """On a GPU, `GRUCell` calls an operator that cannot run on Dynamo's stand-ins. Only its shapes matter here."""

    def results(mode: Any, op: Any, from_input: Tensor, from_state: Tensor, state: Tensor, *biases: Any) -> Any:
        return state.new_empty(state.shape), state.new_empty(state.shape[0], 5 * state.shape[1])

    return mock.patch.dict(op_implementations_dict, {torch.ops.aten._thnn_fused_gru_cell.default: results})


def _seeing_plain_tensors() -> contextlib.AbstractContextManager[Any]:
    """Dynamo cannot make its stand-ins from the tensors of `torch.func`. It needs only their shapes."""
    convert, twins = FakeTensorMode.from_tensor, dict[int, Tensor]()

    def convert_twin(mode: FakeTensorMode, x: Tensor, **options: Any) -> Tensor:
        if torch._C._functorch.is_functorch_wrapped_tensor(x):
            if id(x) not in twins:
                twin = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
                twins[id(x)] = twin.requires_grad_(x.is_floating_point() or x.is_complex())
            x = twins[id(x)]
        return convert(mode, x, **options)

    return mock.patch.object(FakeTensorMode, "from_tensor", convert_twin)


def _is_its_modules(scope: dict[str, Any]) -> bool:
    """Dynamo remembers the first module that it found under a name."""
    name = scope["__name__"]
    return getattr(sys.modules.get(name), "__dict__", None) is scope and vars(_import_module(name)) is scope


def _finding_globals_by_identity() -> contextlib.AbstractContextManager[Any]:
    """Before PyTorch 2.16, it guards the module that a function's globals name, which after `exec` is another one."""
    find = InliningInstructionTranslator.get_globals_source_and_value

    def find_own(translator: Any, name: str) -> Any:
        scope = translator.f_globals
        if "__name__" not in scope or _is_its_modules(scope):
            return find(translator, name)
        module_name = scope.pop("__name__")
        try:
            return find(translator, name)
        finally:
            scope["__name__"] = module_name

    return mock.patch.object(InliningInstructionTranslator, "get_globals_source_and_value", find_own)
