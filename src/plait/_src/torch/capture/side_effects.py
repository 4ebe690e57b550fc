"""Which changes to Python's objects a cell may make. This reads Dynamo's private record of them.

Dynamo carries them out once for each call, with the values of the last step. That is what a loop would leave if each is
an assignment, and if the next step finds the same Python values as this one did. `cells` checks the latter.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch._dynamo.symbolic_convert import InstructionTranslator

from plait._src.base.location import Location
from plait._src.torch.refusals import hook_error, python_randomness_error, side_effect_error

_KEY = re.compile(r"\w+")
_OF_THE_PATH = {"L", "G", "__dict__", "_modules", "_parameters", "_buffers", "__closure__", "cell_contents", "__self__"}


def assigned_places(caller: Location) -> list[str]:
    """The names of what the cell that is being captured assigns to. Any other change is refused."""
    output = InstructionTranslator.current_tx().output
    if output.random_calls:
        raise python_randomness_error(caller)
    effects = output.side_effects
    if effects.tensor_hooks or output.backward_state:
        raise hook_error(caller)
    objects = {id(effects.id_to_variable.get(id(x))): x for x in effects.keepalive}
    assignments = [
        (_spelled(changed.source.name, key), key, value)
        for changed in effects._get_modified_vars()
        if changed.source is not None
        for key, value in _assignments(changed, objects.get(id(changed)), effects, caller)
    ]
    keys = {key for _, key, _ in assignments}
    for name, key, value in assignments:
        # A value that is only moved does not pass through the graph, so the loop could not hand it on.
        stays = value.source is not None and key in ("", _KEY.findall(value.source.name)[-1])
        if not stays and any(keys.intersection(_KEY.findall(source)) for source in _sources_in(value)):
            raise side_effect_error(name, caller)
    return [name for name, _, _ in assignments]


def _assignments(changed: Any, original: Any, effects: Any, caller: Location) -> Iterator[tuple[str, Any]]:
    """The keys, and Dynamo's records of their new values."""
    sets_attributes = changed in effects.store_attr_mutations
    if isinstance(original, dict) and hasattr(changed, "original_items") and not sets_attributes:
        for key, value in changed.items.items():
            name = key.vt.as_python_constant()
            if value.source is None or value.source.name != f"{changed.source.name}[{name!r}]":
                yield str(name), value
    elif type(original) is list and len(original) == len(changed.items):
        for position, value in enumerate(changed.items):
            if value.source is None or value.source.name != f"{changed.source.name}[{position}]":
                yield str(position), value
    elif type(original) is set and changed.is_python_constant():
        yield "", changed
    elif sets_attributes and not isinstance(original, Tensor | dict):
        yield from effects.store_attr_mutations[changed].items()
    else:
        raise side_effect_error(_spelled(changed.source.name), caller)


def _sources_in(value: Any) -> Iterator[str]:
    """Where the parts of a value were read from."""
    if value.source is not None:
        yield value.source.name
        return
    items = vars(value).get("items", ())
    for item in items.values() if isinstance(items, dict) else items:
        yield from _sources_in(item)


def _spelled(source: str, key: str = "") -> str:
    """A path as the user would write it."""
    words = [word for word in _KEY.findall(source) if word not in _OF_THE_PATH and not word.startswith("__import_")]
    return ".".join(words if key in ("", "cell_contents", *words[-1:]) else [*words, key])
