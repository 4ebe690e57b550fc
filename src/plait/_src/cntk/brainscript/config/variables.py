"""Substitution of `$name$` by the final top-level value of `name`."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence

from plait._src.cntk.brainscript.config.text import ConfigError, Text
from plait._src.cntk.brainscript.config.values import nearest

MAX_CHARACTERS = 1 << 24
"""How much text a configuration may hold, and how much substitution may add to it."""
MAX_SUBSTITUTIONS = 1 << 20
MAX_VARIABLE_DEPTH = 100

VARIABLE = re.compile(r"\$([A-Za-z_][\w.-]*)(\$?)")


class Variables:
    """`definitions` maps a name in lower case to its layers: one text, or a block and its overrides."""

    def __init__(self, definitions: Mapping[str, Sequence[Text]], spellings: Sequence[str]) -> None:
        self._definitions, self._spellings = definitions, spellings
        self._values: dict[str, Text] = {}
        self._characters = self._runs = 0

    def substitute(self, text: Text, within: tuple[str, ...]) -> Text:
        """`within` names the variables whose values are being worked out."""
        parts, offset = [], 0
        for use in VARIABLE.finditer(text.string):
            if not use[2]:
                self._warn_if_unclosed(use, text)
                continue
            value = self._value(use, text, within)
            self._characters += len(value.string)
            self._runs += len(value.starts)
            if self._characters > MAX_CHARACTERS or self._runs > MAX_SUBSTITUTIONS:
                raise ConfigError(
                    f"variables expand to more than {MAX_CHARACTERS} characters or {MAX_SUBSTITUTIONS} pieces",
                    text.position(use.start()),
                )
            parts += [text.slice(offset, use.start()), value]
            offset = use.end()
        return Text.join([*parts, text.slice(offset)])

    def _warn_if_unclosed(self, use: re.Match[str], text: Text) -> None:
        if use[1].lower() in self._definitions:
            warnings.warn(
                f"{text.position(use.start())}: ${use[1]} lacks its closing '$', so it stays text", stacklevel=1
            )

    def _value(self, use: re.Match[str], text: Text, within: tuple[str, ...]) -> Text:
        name = use[1]

        def error(message: str, hint: str = "") -> ConfigError:
            return ConfigError(message, text.position(use.start()), hint=hint)

        if name.lower() in self._values:
            return self._values[name.lower()]
        if name.lower() in map(str.lower, within):
            raise error(f"the variable ${name}$ is defined by itself: {' -> '.join([*within, name])}")
        if len(within) > MAX_VARIABLE_DEPTH:
            raise error(f"variables refer to each other more than {MAX_VARIABLE_DEPTH} deep")
        if (layers := self._definitions.get(name.lower())) is None:
            close = nearest(name, self._spellings)
            raise error(
                f"the variable ${name}$ is not defined",
                f"Did you mean ${close}$?" if close else f"Set {name}=... outside any block, or on the command line.",
            )
        if any("\n" in layer.string for layer in layers):
            raise error(f"the value of ${name}$ spans several lines", "Write it on one line, with ';' between keys.")
        value = self.substitute(_one_text(layers), (*within, name))
        self._values[name.lower()] = value
        return value


def _one_text(layers: Sequence[Text]) -> Text:
    if len(layers) == 1:
        return layers[0].unquoted()
    # Blocks that stand in a block without a key are read as part of it. The ';' tells this from a list of blocks.
    origin = layers[0].origins[:1]
    return Text.join([Text("[;", (0,), origin), *layers, Text("]", (0,), origin)])
