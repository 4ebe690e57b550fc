"""Finding where a NaN or an infinity came from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src.base.errors import NumericError
from plait._src.engine.backends.reference import Interpreter
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.primitives.sources import Fill, Input
from plait._src.engine.ir.program import Node, Program
from plait._src.engine.ir.traversal import postorder

is_enabled = False


def set_nan_check(enable: bool) -> None:
    """Make every call whose result, gradient or update holds a NaN or an infinity raise `NumericError`.

    The error names the line that made the first of them, and no parameter is changed. Calls run on the slow
    reference back end meanwhile. `enable` switches the check on or off for the whole process.

    Example:
        >>> y = P.sqrt(P.input_variable(1))
        >>> P.debugging.set_nan_check(True)
        >>> try:
        ...     y.eval([[-1]])
        ... except P.NumericError as error:
        ...     print(error.message)
        a NaN first appears in the value of this line
        >>> P.debugging.set_nan_check(False)
    """
    global is_enabled
    is_enabled = bool(enable)


@dataclass(frozen=True)
class _Sighting:
    """The first NaN or infinity in a node's value."""

    value: float
    row: int
    """Negative if it is not known."""
    ranges: tuple[str, ...]
    """Those of the operands' finite elements, in words."""


class Watcher(Interpreter):
    """Interprets a program, and raises an error before its updates if a result is not finite.

    An infinity that reaches no result, such as padding that a maximum ignores, is not reported.
    """

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._sightings: dict[int, _Sighting] = {}  # In the order of execution.

    def observe(self, number: int, result: Any, first_row: int, operands: Sequence[Any]) -> None:
        if number in self._sightings:
            return
        numbers = _numbers(result)
        is_bad = ~np.isfinite(numbers)
        if is_bad.any():
            place = np.unravel_index(is_bad.argmax(), is_bad.shape)
            row = int(place[0]) if numbers is result else -1
            self._sightings[number] = _Sighting(float(numbers[place]), first_row + row, _finite_ranges(operands))

    def before_commit(self, geometry: Geometry) -> None:
        culprit = self._culprit()
        if culprit is not None:
            raise _report(self.program[culprit], self._sightings[culprit], geometry)

    def _culprit(self) -> int | None:
        """The first node whose NaN or infinity has reached a result. A constant is blamed only if no other node is."""
        program = self.program

        def sighted(numbers: Iterable[int]) -> list[int]:
            return [number for number in numbers if number in self._sightings]

        spoiled = set(postorder(sighted(program.roots), lambda number: sighted(program.operands(number))))
        suspects = [number for number in self._sightings if number in spoiled]
        for number in suspects:
            if not isinstance(program[number].primitive, Fill):
                return number
        return suspects[0] if suspects else None


def _report(node: Node, sighting: _Sighting, geometry: Geometry) -> NumericError:
    what = "a NaN" if np.isnan(sighting.value) else "an infinity"
    if isinstance(node.primitive, Input):
        message = f"{what} came in with the value of the input or parameter declared here"
    else:
        part = "gradient" if node.location.derivative else "value"
        message = f"{what} first appears in the {part} of this line"
    notes = []
    if sighting.ranges:
        ranges = " and ".join(sighting.ranges)
        notes.append(f"step: {node.primitive}, on finite numbers {ranges}")
    if node.type.space.is_sequence and sighting.row >= 0:
        layout = geometry.layout(node.type.space)
        notes.append(f"frame {layout.time[sighting.row]} of sequence {layout.owner[sighting.row]}")
    elif node.type.space.rows != 1 and sighting.row >= 0:
        notes.append(f"sample {sighting.row}")
    return NumericError(message, at=node.location, notes=notes)


def _finite_ranges(operands: Sequence[Any]) -> tuple[str, ...]:
    ranges = []
    for operand in operands:
        numbers = _numbers(operand)
        finite = numbers[np.isfinite(numbers)]
        if finite.size:
            ranges.append(f"from {finite.min():g} to {finite.max():g}")
    return tuple(ranges)


def _numbers(value: Any) -> Any:
    """The elements of a dense or sparse value. An opaque one has none."""
    numbers = value if isinstance(value, np.ndarray) else getattr(value, "data", None)
    return numbers if isinstance(numbers, np.ndarray) and numbers.dtype.kind == "f" else np.zeros(0)
