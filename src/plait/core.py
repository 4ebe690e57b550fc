"""Data in the form that networks take and return."""

from plait.runtime.values import Value, asarray, asvalue
from plait.runtime.views import NDArrayView

__all__: list[str] = ["NDArrayView", "Value", "asarray", "asvalue"]
