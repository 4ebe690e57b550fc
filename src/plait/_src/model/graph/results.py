"""The dicts in which a call returns the values of several variables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from plait._src.model.graph.structure import Structure
from plait._src.model.graph.variable import Variable


class _ByFunction(dict[Any, Any]):
    """Some keys are functions with one output. That output finds the same value."""

    def __init__(self, keys: dict[Variable, Any], values: Iterable[tuple[Variable, Any]]) -> None:
        super().__init__((keys.get(variable, variable), value) for variable, value in values)
        self._keys = keys

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self._own_key(key))

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(self._own_key(key))

    def get(self, key: Any, default: Any = None) -> Any:
        return super().get(self._own_key(key), default)

    def pop(self, key: Any, *default: Any) -> Any:
        return super().pop(self._own_key(key), *default)

    def _own_key(self, key: Any) -> Any:
        if super().__contains__(key):
            return key
        return self._keys.get(key.output if _stands_for_output(key) else key, key)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (list(self.items()),)


def _stands_for_output(key: object) -> bool:
    return isinstance(key, Structure) and len(key.outputs) == 1


def as_requests(outputs: Any) -> Sequence[Any]:
    """The variables and functions that a call asks for, given one of them or any iterable."""
    return [outputs] if isinstance(outputs, Variable | Structure) else list(outputs)


def keyed_as_asked(values: dict[Variable, Any], requests: Sequence[Any]) -> dict[Any, Any]:
    """The same results, under the functions that were asked for in place of their outputs."""
    keys = {request.output: request for request in requests if _stands_for_output(request)}
    return _ByFunction(keys, values.items()) if keys else values
