"""`plait check`."""

from __future__ import annotations

import os

import click

from plait._src.base.errors import PlaitError
from plait._src.cli.cntk import explanation
from plait._src.cli.summary import printable
from plait._src.cntk.brainscript.actions.commands import check_commands
from plait._src.cntk.brainscript.config import load


@click.command()
@click.argument("config")
@click.argument("settings", nargs=-1, metavar="[KEY=VALUE]...")
def check(config: str, settings: tuple[str, ...]) -> None:
    """Check a configuration of the cntk command without running it.

    It reads the keys of each command, builds the network, which checks its shapes, and reads the head of each data
    file. It writes no file.
    """
    first = config if config.lower().startswith("configfile=") else f"configFile={config}"
    try:
        for line in check_commands(load([first, *settings]).root):
            click.echo(printable(line))
    except PlaitError as error:
        if os.environ.get("PLAIT_TRACEBACK") == "full":
            raise
        raise click.ClickException(explanation(error)) from None
    click.echo("No errors found.")
