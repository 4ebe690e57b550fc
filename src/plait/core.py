"""Data in the form that networks take and return."""

from plait.graph.user_function import user_function
from plait.runtime.values import Value, asarray, asvalue
from plait.runtime.views import NDArrayView

__all__: list[str] = ["NDArrayView", "Value", "asarray", "asvalue", "user_function"]
