"""Defaults that a `with` block sets for the layers and variables made inside it."""

from plait._src.model.graph.defaults import (
    default_options,
    default_options_for,
    default_override_or,
    get_default_override,
    get_global_option,
    is_default_override,
    set_global_option,
)
