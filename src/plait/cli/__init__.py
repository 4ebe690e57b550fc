"""Cli."""

__all__: list[str] = []
