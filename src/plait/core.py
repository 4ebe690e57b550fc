"""Values."""

from plait.runtime.values import Value

__all__: list[str] = ["Value"]
