"""Back ends: each turns a program into something that can be called. Private."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from plait._src.engine.ir.geometry import Geometry


class Runner(Protocol):
    def __call__(self, inputs: Sequence[Any], geometry: Geometry) -> list[Any]:
        """Compute the outputs, as fresh arrays with a leading axis of rows, then commit the updates in place.

        Dense inputs are C-contiguous and have exactly their declared type. Sparse ones are valid CSR matrices.
        A dense one may be a `Store`. A GPU's back end returns `Remote` arrays, and takes them too.
        """
        ...
