"""One nest of a sweep, as the code of one thread."""

from __future__ import annotations

import math

from plait._src.engine.backends.cuda.cards import WARP
from plait._src.engine.backends.cuda.formulas import C_TYPES, applied, literal
from plait._src.engine.backends.cuda.kernels import EarlyLoads, function_of
from plait._src.engine.backends.cuda.places import accumulation, block, identity_of, with_term
from plait._src.engine.backends.cuda.sweeps.homes import Homes, inner_axes
from plait._src.engine.backends.cuda.sweeps.lanes import LanePlaces
from plait._src.engine.compiler.expressions import Expression, Load
from plait._src.engine.compiler.sweeps.sweep import Fold, Sweep
from plait._src.engine.compiler.tasks import Assignment, Nest
from plait._src.engine.ir.primitives.reductions import identity
from plait._src.engine.ir.sizes import largest_divisor, power_of_two_from

_MOST_ELEMENTS_AT_ONCE = 16
_MOST_LOADS_AT_ONCE = 48


def write_nest(nest: Nest, sweep: Sweep, homes: Homes, places: LanePlaces) -> list[str]:
    if isinstance(nest, Fold):
        return _fold(nest, inner_axes(sweep, nest), places)
    return _NestWriter(nest, sweep, homes, places).write()


class _NestWriter:
    def __init__(self, nest: Nest, sweep: Sweep, homes: Homes, places: LanePlaces) -> None:
        self._nest = nest
        self._sweep = sweep
        self._homes = homes
        self._places = places
        self._axes = inner_axes(sweep, nest)
        self._unrolled = homes.unrolled_axes(nest)
        self._before: list[str] = []
        self._after: list[str] = []

    def write(self) -> list[str]:
        """The loads of several elements come before their stores, which the compiler would have to take in turn."""
        nest = self._nest
        axes = self._axes
        loads = [x for x in nest.expressions if isinstance(x, Load) and x.access.buffer not in self._homes.registers]
        longest = max(axes, key=lambda axis: axes[axis], default=None)
        extent = 1 if longest is None else axes[longest]
        at_once = _elements_at_once(extent, len(loads))
        position = [] if longest is None else [f"const int i{longest} = base + turn;"]
        early = EarlyLoads(loads, at_once)
        loading = early.loading(self._places, nest.domain, position)
        computing, names = self._places.values(nest.expressions, nest.domain, early.names)
        for assignment in nest.assignments:
            computing.append(self._assigning(assignment, names))
        body = [*loading, *early.each_turn([*position, *computing])]
        if longest is not None:
            body = block(f"{self._pragma(longest)}\nfor (int base = 0; base < {extent}; base += {at_once})", body)
        loops = self._loops({axis: axes[axis] for axis in axes if axis != longest}, body)
        return [f"const int i{len(nest.domain) - 1} = live_lane;", *self._before, *loops, *self._after]

    def _pragma(self, axis: int) -> str:
        return "#pragma unroll" if axis in self._unrolled else "#pragma unroll 1"

    def _loops(self, axes: dict[int, int], body: list[str]) -> list[str]:
        for axis, extent in reversed(axes.items()):
            body = block(f"{self._pragma(axis)}\nfor (int i{axis} = 0; i{axis} < {extent}; ++i{axis})", body)
        return body

    def _assigning(self, assignment: Assignment, names: dict[Expression, str]) -> str:
        """Its line within the loops. What it needs around them goes to `_before` and `_after`."""
        places = self._places
        domain = self._nest.domain
        target = assignment.target
        value = names[assignment.value]
        if target.buffer not in self._sweep.private:
            place = places.global_element(target, domain)
            line = accumulation(assignment, place, value) if assignment.combine else f"{place} = {value};"
            return f"if (team.active) {line}"
        place = places.private_element(target, domain)
        moving = {axis: extent for axis, extent in self._axes.items() if target.strides[axis] != 0 or extent == 1}
        has_several_terms = moving != self._axes
        if assignment.fresh and has_several_terms:
            self._before += self._loops(moving, [f"{place} = {identity_of(assignment)};"])
        if assignment.combine and (has_several_terms or not assignment.fresh):
            value = with_term(assignment, place, names)
        if not self._homes.has_window(target.buffer):
            return f"{place} = {value};"
        saved = places.private_element(target, domain, in_scratch=True)
        if not has_several_terms:
            return f"{saved} = {place} = {value};"
        self._after += self._loops(moving, [f"{saved} = {place};"])
        return f"{place} = {value};"


def _elements_at_once(extent: int, loads: int) -> int:
    """As many as registers allow, if each has so many `loads`, that divide the `extent` evenly."""
    allowed_by_loads = max(_MOST_LOADS_AT_ONCE // max(loads, 1), 1)
    most = min(_MOST_ELEMENTS_AT_ONCE, allowed_by_loads)
    return largest_divisor(extent, most)


def _fold(nest: Nest, axes: dict[int, int], places: LanePlaces) -> list[str]:
    """The lanes of one vector are few, so they are combined before any widening."""
    (assignment,) = nest.assignments
    (source,) = nest.reads
    assert assignment.combine
    dtype = source.buffer.type.dtype
    type = C_TYPES[dtype]
    indices = places.indices("n", tuple(axes), nest.domain, "int")
    place = places.global_element(assignment.target, nest.domain)
    vector = places.private_element(source, nest.domain, lane="0")
    combination = applied(assignment.combine, dtype, "a", "b")
    total = f"({C_TYPES[assignment.value.dtype]})total"
    taking = f"{place} = {total};" if assignment.fresh else accumulation(assignment, place, total)
    arguments = [
        f"({type}){literal(identity(assignment.combine, dtype), dtype)}",
        function_of("int n", [*indices, f"return &{vector};"]),
        function_of(f"{type} a, {type} b", [f"return ({type})({combination});"]),
        function_of(f"int n, {type} total", [*indices, taking]),
    ]
    vectors = math.prod(axes.values())
    lanes_for_each = max(WARP // power_of_two_from(vectors), 1)
    return [f"fold<{vectors}, {lanes_for_each}>({', '.join(arguments)});"]
