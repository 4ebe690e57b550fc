"""Debugging."""

__all__: list[str] = []
