"""Watching a cell while PyTorch exports it, for what an exported graph would lose without a word."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from traceback import FrameSummary
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental import sym_node
from torch.fx.traceback import annotate
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from plait._src.base.errors import UnsupportedError
from plait._src.base.location import Location
from plait._src.torch import release_2_11 as _release_2_11
from plait._src.torch.custom_gradients import (
    custom_gradient_error,
    has_custom_gradient,
    is_inside_function,
    outside_functions,
)
from plait._src.torch.tensors import for_one, is_users

ORIGIN = "plait"
"""The key under which a node of the graph is annotated with the user's line and the name of the function called."""

_READING_DATA = {
    *("__bool__", "__int__", "__float__", "__index__", "__complex__", "__contains__", "__array__"),
    *("item", "tolist", "numpy", "is_nonzero", "equal", "allclose"),
}
_SYMBOLIC_NUMBERS = (torch.__file__, sym_node.__file__)
_ASSIGNMENTS = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__ipow__", "__iand__", "__ior__"}
_DATA = torch.Tensor.data.__get__  # type: ignore[attr-defined]


def batch_size_error(at: Location) -> UnsupportedError:
    return UnsupportedError(
        "the cell depends on the size of the batch, which shrinks as sequences end",
        at=at,
        hint="Use the size only in shapes, as x.size(0). Pass a tensor with a row for each sequence in the state.",
    )


def branching_error(at: Location) -> UnsupportedError:
    return UnsupportedError(
        "the cell branches on a tensor's data, or reads it into Python, so no one graph serves all steps",
        at=at,
        hint="Choose between tensors with torch.where.",
    )


def _without_gradient(x: Tensor) -> Tensor:
    """A truth value stays itself, so that an assertion is still seen to be about it."""
    return x if x.dtype is torch.bool else x.detach()


class Supervisor(TorchFunctionMode):
    """Sees each call that a cell makes to PyTorch. `owned` names the cell's own tensors, by their ids."""

    def __init__(self, batch_sizes: Sequence[Any], owned: Mapping[int, str], caller: Location) -> None:
        super().__init__()
        self._batch_sizes, self._owned, self._caller = batch_sizes, owned, caller
        sizes = batch_sizes[0].node.shape_env  # It belongs to this export alone.
        self._assumptions, self._assumed_at = sizes.guards, caller
        self._evaluate, sizes.evaluate_sym_node = sizes.evaluate_sym_node, self._evaluate_also_for_one
        self._outermost = sys._getframe(1)
        self._detached: dict[int, Tensor] = {}
        self._verdicts: dict[int, Tensor] = {}

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function is torch._C._set_grad_enabled:  # Kept out of the graph: the operands are detached instead.
            with torch._C.DisableTorchFunction():
                return function(*args)
        function = Tensor.detach if function == _DATA else function
        name, kwargs, at = getattr(function, "__name__", ""), kwargs or {}, self._line()
        self._check_call(name, args, at)
        in_place = name in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__")) or kwargs.get("inplace")
        if in_place and args and isinstance(args[0], Tensor):
            self._check_target(args[0], at)
        assumed = len(self._assumptions)
        with annotate({ORIGIN: (at.file, at.line, name.strip("_"))}):
            if not torch.is_grad_enabled() and name != "__get__":
                kept = 1 if in_place else 0
                rest, kwargs = tree_map_only(Tensor, _without_gradient, (args[kept:], kwargs))
                args = (*args[:kept], *rest)
            result = self._call_with_assertions(function, name, args, kwargs)
        if has_custom_gradient(function, result):
            raise custom_gradient_error(at)
        if name == "detach" and args[0].requires_grad:
            self._detached[id(result)] = result
        if len(self._assumptions) > assumed:
            self._assumed_at = at
            if any(size.node.expr.is_number for size in self._batch_sizes):
                raise batch_size_error(at)
        return result

    def _call_with_assertions(self, function: Callable[..., Any], name: str, args: Sequence[Any], kwargs: Any) -> Any:
        """PyTorch's checks of the data become assertions in the graph, where it does not see to that itself."""
        if name == "_is_all_true":
            verdict = torch.all(*args)
            self._verdicts[id(verdict)] = verdict
            return verdict
        if self._reads_verdict(name, args):
            torch._assert_async(args[0], "a distribution is given a value that does not satisfy its constraint")
            return True
        result = function(*args, **kwargs)
        if name == "one_hot" and _release_2_11.IS_INSTALLED:
            _release_2_11.assert_one_hot(result)
        return result

    def _reads_verdict(self, name: str, args: Sequence[Any]) -> bool:
        """torch.distributions branches on its arguments only to raise an error, which an assertion does as well."""
        return name == "__bool__" and id(args[0]) in self._verdicts

    def _evaluate_also_for_one(self, node: Any, *args: Any, **kwargs: Any) -> Any:
        """PyTorch takes a symbolic size to be at least 2, and records nothing when that decides a branch."""
        found = self._evaluate(node, *args, **kwargs)
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code.co_filename in _SYMBOLIC_NUMBERS:
            frame = frame.f_back
        if frame is not None and is_users(frame.f_code.co_filename) and for_one(node.expr) != found:
            raise batch_size_error(Location(frame.f_code.co_filename, frame.f_lineno))
        return found

    def line_of_assumption(self) -> Location:
        """Where the cell's own code compared the batch size with something, or else an operator last did."""
        frames = [assumption.sloc.framework_loc for assumption in self._assumptions]
        lines = [Location(x.filename, x.lineno or 0) for x in frames if isinstance(x, FrameSummary)]
        return next((line for line in lines if is_users(line.file)), self._assumed_at)

    def _line(self) -> Location:
        """The innermost line of the user's cell. Inside an autograd.Function, it is the line that applied it."""
        frames = []
        frame: FrameType | None = sys._getframe(2)
        while frame is not None and frame is not self._outermost:
            frames.append(frame)
            frame = frame.f_back
        for frame in outside_functions(frames) if is_inside_function() else frames:
            if is_users(frame.f_code.co_filename):
                return Location(frame.f_code.co_filename, frame.f_lineno)
        return self._caller

    def _check_call(self, name: str, args: Sequence[Any], at: Location) -> None:
        if is_inside_function():
            raise custom_gradient_error(at)
        if name in _READING_DATA and not self._reads_verdict(name, args):
            raise branching_error(at)
        if name in ("register_hook", "retain_grad", "grad", "backward", "__set__"):
            what = "assigns to an attribute of a tensor" if name == "__set__" else f"calls {name}"
            raise UnsupportedError(f"the cell {what}, which cannot be captured", at=at)
        if name in ("__len__", "__iter__") and args[0].ndim and isinstance(args[0].shape[0], torch.SymInt):
            raise batch_size_error(at)

    def _check_target(self, target: Tensor, at: Location) -> None:
        whole = target if target._base is None else target._base
        if name := self._owned.get(id(whole)):
            raise UnsupportedError(
                f"the cell changes {name} in place, and may change nothing but its state",
                at=at,
                hint="Batch normalisation in training mode also mixes the sequences of a batch: use LayerNorm."
                if name.endswith("num_batches_tracked")
                else "Return the new value as a part of the state.",
            )
        if id(whole) in self._detached or (target.requires_grad and not torch.is_grad_enabled()):
            raise UnsupportedError(
                "the cell changes a tensor in place where autograd does not see it",
                at=at,
                hint="To pass the gradient straight through, write old + (new - old).detach().",
            )
