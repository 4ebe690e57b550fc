"""What Dynamo is asked while it traces a cell. These are its internals, for which it has no public names."""

from __future__ import annotations

import types
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._dynamo.comptime import ComptimeContext, comptime
from torch._dynamo.variables import ConstantVariable
from torch._dynamo.variables.builder import VariableBuilder

from plait._src.torch.tensors import is_transformed

_stand_ins = types.ModuleType("stand_ins")
"""A module, because Dynamo sees attributes that one gains during a trace."""


def symbol_for_rows(x: Tensor) -> int:
    """A size that is now equal to the first of `x`, but that the graph will name, and never spell as a number.

    Dynamo makes symbols only for the sizes of its inputs, so this is the size of an empty tensor that it finds.
    """
    name = ""
    comptime(_make_stand_in)
    return getattr(_stand_ins, name).size(0)


def _make_stand_in(context: ComptimeContext) -> None:
    example: Any = context.get_local("x").as_fake()
    size = example.size(0)
    batch = size if isinstance(size, int) else size.node.hint
    name = f"batch_of_{batch}"
    if not hasattr(_stand_ins, name):
        stand_in = torch.empty(batch, 0, device="cpu")
        torch._dynamo.maybe_mark_dynamic(stand_in, 0)
        setattr(_stand_ins, name, stand_in)
    _assign(context, "name", name)


def succeeds(attempt: Callable[[], Any]) -> bool:
    """Whether Dynamo can trace a call. An `except` would not do: an operator that fails ends the whole trace."""
    has_succeeded = False
    comptime(_try_attempt)
    return has_succeeded


def _try_attempt(context: ComptimeContext) -> None:
    translator = _translator(context)
    try:
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            translator.symbolic_locals["attempt"].call_function(translator, [], {})
    except torch._dynamo.exc.RestartAnalysis:
        raise
    except Exception:
        graph = translator.output.graph
        last = list(graph.nodes)[-1]
        if last.op != "placeholder" and "example_value" not in last.meta:
            graph.erase_node(last)
    else:
        _assign(context, "has_succeeded", True)


def refuse_transforms() -> None:
    """Break the graph inside `torch.func` and forward mode, for which the compiled operator has no rules."""
    comptime(_refuse_transforms)


def _refuse_transforms(context: ComptimeContext) -> None:
    if is_transformed():
        context.graph_break("a loop of plait.torch cannot be compiled inside torch.func or forward mode")


def count_python_draws() -> int:
    """How many numbers of Python's `random` the graph takes so far. Each is drawn once for a whole call."""
    count = 0
    comptime(_count_draws)
    return count


def _count_draws(context: ComptimeContext) -> None:
    _assign(context, "count", len(_translator(context).output.random_calls))


def refuse_effects(draws: int) -> None:
    """Break the graph if the subgraph so far could not be repeated. `draws` is the count from before it."""
    comptime(_refuse_effects)


def _refuse_effects(context: ComptimeContext) -> None:
    output = _translator(context).output
    if len(output.random_calls) != context.get_local("draws").as_python_constant():
        context.graph_break("the cell draws random numbers from Python, which would be the same at every step")
    if any(node.meta.get("unbacked_bindings") for node in output.graph.nodes):
        context.graph_break("the cell reads a tensor's data into Python, or makes a tensor whose size depends on it")
    if output.current_tracer.has_input_mutation().has_mutation:
        context.graph_break("the cell changes a tensor that is no part of its state")


def taking_integers_for_numbers(found: list[Tensor]) -> AbstractContextManager[Any]:
    """Have Dynamo see a Python number in each tensor of one integer, and add that tensor to `found`."""
    wrap = VariableBuilder.__call__

    def wrap_number(builder: Any, value: Any) -> Any:
        if type(value) is not Tensor or value.ndim or value.dtype != torch.int64:
            return wrap(builder, value)
        found.append(value)
        return ConstantVariable.create(value.item())

    return mock.patch.object(VariableBuilder, "__call__", wrap_number)


def _translator(context: ComptimeContext) -> Any:
    return context._i_will_not_complain_if_bc_breaks_InstructionTranslator()


def _assign(context: ComptimeContext, variable: str, value: object) -> None:
    _translator(context).symbolic_locals[variable] = ConstantVariable.create(value)
