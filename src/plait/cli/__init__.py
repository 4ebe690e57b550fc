"""The `plait` command."""

from plait._src.cli import main

__all__ = ["main"]
