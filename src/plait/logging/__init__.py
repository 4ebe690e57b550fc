"""Logging."""

__all__: list[str] = []
