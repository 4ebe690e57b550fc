"""Misc."""

__all__: list[str] = []
