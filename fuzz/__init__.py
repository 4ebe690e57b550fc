"""Fuzzing of Plait's parsers. `python -m fuzz --help` says how to run it."""
