"""Default options."""

__all__: list[str] = []
