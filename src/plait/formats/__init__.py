"""Formats."""

__all__: list[str] = []
