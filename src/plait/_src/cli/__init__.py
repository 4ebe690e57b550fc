"""The `plait` command."""

from plait._src.cli.commands import main

__all__ = ["main"]
