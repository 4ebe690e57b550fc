"""Finding where a NaN or an infinity came from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src.base.errors import NumericError
from plait._src.engine.backends.reference import Interpreter
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.primitives.sources import Fill, Input
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.traversal import postorder

is_enabled = False


def set_nan_check(enable: bool) -> None:
    """Make every call whose result, gradient or update holds a NaN or an infinity raise `NumericError`.

    The error names the line that made the first of them, and no parameter is changed. Calls run on the slow
    reference back end meanwhile.
    """
    global is_enabled
    is_enabled = bool(enable)


@dataclass(frozen=True)
class _Sighting:
    value: float
    row: int
    ranges: tuple[str, ...]


class Watcher(Interpreter):
    """An infinity that reaches no result, such as padding that a maximum ignores, is not reported."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._sightings: dict[int, _Sighting] = {}  # In the order of execution.

    def observe(self, number: int, result: Any, first_row: int, operands: Sequence[Any]) -> None:
        numbers = _numbers(result)
        if number not in self._sightings and (bad := ~np.isfinite(numbers)).any():
            place = np.unravel_index(bad.argmax(), bad.shape)
            row = int(place[0]) if numbers is result else -1
            ranges = tuple(
                f"from {x.min():g} to {x.max():g}"
                for x in (_numbers(x)[np.isfinite(_numbers(x))] for x in operands)
                if x.size
            )
            self._sightings[number] = _Sighting(float(numbers[place]), first_row + row, ranges)

    def before_commit(self, geometry: Geometry) -> None:
        program, seen = self.program, self._sightings
        spoiled = set(
            postorder([n for n in program.roots if n in seen], lambda n: [x for x in program.operands(n) if x in seen])
        )
        if not spoiled:
            return
        culprit = min((n for n in seen if n in spoiled), key=lambda n: isinstance(program[n].primitive, Fill))
        node, sighting = program[culprit], seen[culprit]
        what = "a NaN" if np.isnan(sighting.value) else "an infinity"
        if isinstance(node.primitive, Input):
            message = f"{what} came in with the value of the input or parameter declared here"
        else:
            message = f"{what} first appears in the {'gradient' if node.location.derivative else 'value'} of this line"
        notes = (
            [f"step: {node.primitive}, on finite numbers {' and '.join(sighting.ranges)}"] if sighting.ranges else []
        )
        if node.type.space.is_sequence and sighting.row >= 0:
            layout = geometry.layout(node.type.space)
            notes.append(f"frame {layout.time[sighting.row]} of sequence {layout.owner[sighting.row]}")
        elif node.type.space.rows != 1 and sighting.row >= 0:
            notes.append(f"sample {sighting.row}")
        raise NumericError(message, at=node.location, notes=notes)


def _numbers(value: Any) -> Any:
    """The elements of a dense or sparse value. An opaque one has none."""
    numbers = value if isinstance(value, np.ndarray) else getattr(value, "data", None)
    return numbers if isinstance(numbers, np.ndarray) and numbers.dtype.kind == "f" else np.zeros(0)
