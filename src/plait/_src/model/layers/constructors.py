"""What all layer constructors share: default options, and checks of their arguments."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from plait._src.base.errors import ArgumentError, entry_point
from plait._src.model.graph.defaults import default_override_or, resolve_default
from plait._src.model.graph.initializers import glorot_uniform

_Arguments = ParamSpec("_Arguments")
_Layer = TypeVar("_Layer")

# Defaults that an enclosing `default_options` overrides.
GLOROT: Any = default_override_or(glorot_uniform())
ZERO: Any = default_override_or(0)
OFF: Any = default_override_or(False)
ON: Any = default_override_or(True)

_ONE_SIZE = "Give only the size of the output. The layer's first use settles that of its input."
_CONSTRUCTORS: list[Callable[..., Any]] = []


def constructor(make: Callable[_Arguments, _Layer]) -> Callable[_Arguments, _Layer]:
    """Mark a public function that makes a layer. Its overridable defaults are resolved before it runs."""
    signature = inspect.signature(make)

    @entry_point
    @functools.wraps(make)
    def construct(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Layer:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(
                f"{make.__name__}: {error}", hint=f"Its arguments are {', '.join(signature.parameters)}."
            ) from None
        bound.apply_defaults()
        for key, value in bound.arguments.items():
            bound.arguments[key] = value = resolve_default(construct, key, value)
            _check_setting(make.__name__, key, value)
        return make(*bound.args, **bound.kwargs)

    _CONSTRUCTORS.append(construct)
    return construct


def _check_setting(layer: str, key: str, value: Any) -> None:
    if key == "name" and not isinstance(value, str):
        hint = "Put the layers in one list: Sequential([first, second])." if layer == "Sequential" else ""
        raise ArgumentError(f"the name of {layer} must be a string, not a {type(value).__name__}", hint=hint)
    if key == "activation" and value is not None:
        expect_function(value, f"the activation of {layer}", hint=_ONE_SIZE if isinstance(value, int) else "")
    if key in ("init", "init_bias") and (value is None or isinstance(value, str) or inspect.isfunction(value)):
        shown = f"the function {value.__name__}" if inspect.isfunction(value) else repr(value)
        raise ArgumentError(
            f"{key} of {layer} must be a number, an array or an initializer, not {shown}",
            hint=f"For example, write {key}={getattr(value, '__name__', 'glorot_uniform')}().",
        )


def expect_function(candidate: Any, role: str, hint: str = "") -> None:
    """Refuse what cannot be applied to a variable. `hint` is for something that cannot be called at all."""
    if any(candidate is make for make in _CONSTRUCTORS):
        name = candidate.__name__
        raise ArgumentError(
            f"{role} is {name} itself, which makes a layer and is not one", hint=f"Call it first: {name}(...)."
        )
    torch = sys.modules.get("torch")
    if torch and isinstance(candidate, torch.nn.Module):
        raise ArgumentError(
            f"{role} is a PyTorch module, which cannot be part of a Plait graph",
            hint="Use a layer of plait.layers. For a loop around a PyTorch cell, use plait.torch.Recurrence.",
        )
    if not callable(candidate):
        if isinstance(candidate, str):
            hint = f"Pass the function and not its name: plait.{candidate}."
        raise ArgumentError(f"{role} must be a layer or a function, not {candidate!r}", hint=hint)


def per_window_axis(setting: Any, window: tuple[int, ...], what: str) -> tuple[Any, ...]:
    """A setting for each axis of a window, from one for all."""
    if isinstance(setting, str):
        hint = 'For "same", write pad=True, and for "valid", pad=False.' if what == "pad" else ""
        raise ArgumentError(f"{what} cannot be the string {setting!r}", hint=hint)
    values = tuple(setting) if np.iterable(setting) else (setting,)
    if len(values) not in (1, len(window)):
        raise ArgumentError(
            f"{what} is {values}, and the window {window} has {len(window)} {'axes' if window[1:] else 'axis'}",
            hint="Give one value, or one for each axis of the window.",
        )
    return values * len(window) if len(values) == 1 else values
