"""Switches."""

__all__: list[str] = []
