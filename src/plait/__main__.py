"""`python -m plait` is the `plait` command."""

from plait._src.cli import main

main(prog_name="plait")
