"""Data in the form that networks take and return."""

from plait._src.engine.runtime.values import Value, asarray, asvalue
from plait._src.engine.runtime.views import NDArrayView
from plait._src.model.graph.user_function import user_function

__all__: list[str] = ["NDArrayView", "Value", "asarray", "asvalue", "user_function"]
