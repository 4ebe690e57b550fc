"""The `cntk` command.

It runs CNTK's configuration files and their BrainScript networks, as in `cntk configFile=train.cntk`. `main` does the
same from Python.
"""

from plait._src.cli.cntk import main

__all__ = ["main"]
