"""Eval."""

__all__: list[str] = []
