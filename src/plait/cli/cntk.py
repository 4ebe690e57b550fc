"""The `cntk` command."""

from plait._src.cli.cntk import main

__all__ = ["main"]
