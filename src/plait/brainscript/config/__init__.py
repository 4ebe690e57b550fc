"""The outer language of a configuration: nested `key=value` text with includes, overrides and `$variables$`."""

from plait.brainscript.config.block import Block
from plait.brainscript.config.loading import Configuration, load, parse
from plait.brainscript.config.text import ConfigError, Position, Text
from plait.brainscript.config.unread import unread_keys
from plait.brainscript.config.values import Schedule, Value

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
