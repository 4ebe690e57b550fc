"""The outer language of a configuration: nested `key=value` text with includes, overrides and `$variables$`."""

from plait._src.cntk.brainscript.config.block import Block
from plait._src.cntk.brainscript.config.loading import Configuration, load, parse
from plait._src.cntk.brainscript.config.text import ConfigError, Position, Text
from plait._src.cntk.brainscript.config.unread import unread_keys
from plait._src.cntk.brainscript.config.values import Schedule, Value

__all__ = [
    "Block",
    "ConfigError",
    "Configuration",
    "Position",
    "Schedule",
    "Text",
    "Value",
    "load",
    "parse",
    "unread_keys",
]
