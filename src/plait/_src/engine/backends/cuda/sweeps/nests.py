"""One nest of a sweep, as the code of one thread."""

from __future__ import annotations

import math

from plait._src.engine.backends.cuda.formulas import C_TYPES, applied, literal
from plait._src.engine.backends.cuda.kernels import function_of
from plait._src.engine.backends.cuda.passes import WARP, power_of_two_from
from plait._src.engine.backends.cuda.places import accumulation, block, identity_of, with_term
from plait._src.engine.backends.cuda.sweeps.homes import Homes, inner_axes
from plait._src.engine.backends.cuda.sweeps.lanes import LanePlaces
from plait._src.engine.compiler.expressions import Expression, Load
from plait._src.engine.compiler.sweeps.sweep import Fold, Sweep
from plait._src.engine.compiler.tasks import Assignment, Nest
from plait._src.engine.ir.primitives.reductions import identity

_MOST_ELEMENTS_AT_ONCE, _MOST_LOADS_AT_ONCE = 16, 48


def write_nest(nest: Nest, sweep: Sweep, homes: Homes, places: LanePlaces) -> list[str]:
    if isinstance(nest, Fold):
        return _fold(nest, inner_axes(sweep, nest), places)
    return _NestWriter(nest, sweep, homes, places).write()


class _NestWriter:
    def __init__(self, nest: Nest, sweep: Sweep, homes: Homes, places: LanePlaces) -> None:
        self._nest, self._sweep, self._homes, self._places = nest, sweep, homes, places
        self._axes, self._unrolled = inner_axes(sweep, nest), homes.unrolled_axes(nest)
        self._before: list[str] = []
        self._after: list[str] = []

    def write(self) -> list[str]:
        """The loads of several elements come before their stores, which the compiler would have to take in turn."""
        nest, axes, domain = self._nest, self._axes, self._nest.domain
        loads = [x for x in nest.expressions if isinstance(x, Load) and x.access.buffer not in self._homes.registers]
        longest = max(axes, key=axes.__getitem__, default=None)
        loaded: dict[Expression, str] = {item: f"early{n}[turn]" for n, item in enumerate(loads)}
        most = min(_MOST_ELEMENTS_AT_ONCE, max(_MOST_LOADS_AT_ONCE // max(len(loads), 1), 1))
        extent = 1 if longest is None else axes[longest]
        batch = max(n for n in range(1, most + 1) if extent % n == 0)
        turns = f"#pragma unroll\nfor (int turn = 0; turn < {batch}; ++turn)"
        index = [] if longest is None else [f"const int i{longest} = base + turn;"]
        loading = [f"{loaded[item]} = {self._places.element(item.access, domain)};" for item in loads]
        computing, names = self._places.values(nest.expressions, domain, loaded)
        body = [
            *(f"{C_TYPES[item.dtype]} early{n}[{batch}];" for n, item in enumerate(loads)),
            *block(turns, [*index, *loading]),
            *block(turns, [*index, *computing, *(line for x in nest.assignments for line in self._store(x, names))]),
        ]
        if longest is not None:
            body = block(f"{self._pragma(longest)}\nfor (int base = 0; base < {extent}; base += {batch})", body)
        loops = self._loops({axis: n for axis, n in axes.items() if axis != longest}, body)
        return [f"const int i{len(domain) - 1} = live_lane;", *self._before, *loops, *self._after]

    def _pragma(self, axis: int) -> str:
        return "#pragma unroll" if axis in self._unrolled else "#pragma unroll 1"

    def _loops(self, axes: dict[int, int], body: list[str]) -> list[str]:
        for axis, extent in reversed(axes.items()):
            body = block(f"{self._pragma(axis)}\nfor (int i{axis} = 0; i{axis} < {extent}; ++i{axis})", body)
        return body

    def _store(self, store: Assignment, names: dict[Expression, str]) -> list[str]:
        places, domain, target, value = self._places, self._nest.domain, store.target, names[store.value]
        if target.buffer not in self._sweep.private:
            place = places.global_element(target, domain)
            return [f"if (team.active) {accumulation(store, place, value) if store.combine else f'{place} = {value};'}"]
        place = places.private_element(target, domain)
        moving = {axis: extent for axis, extent in self._axes.items() if target.strides[axis] != 0 or extent == 1}
        has_several_terms = moving != self._axes
        if store.fresh and has_several_terms:
            self._before += self._loops(moving, [f"{place} = {identity_of(store)};"])
        if store.combine and (has_several_terms or not store.fresh):
            value = with_term(store, place, names)
        if not self._homes.has_window(target.buffer):
            return [f"{place} = {value};"]
        saved = places.private_element(target, domain, in_scratch=True)
        if not has_several_terms:
            return [f"{saved} = {place} = {value};"]
        self._after += self._loops(moving, [f"{saved} = {place};"])
        return [f"{place} = {value};"]


def _fold(nest: Nest, axes: dict[int, int], places: LanePlaces) -> list[str]:
    """The lanes of one vector are few, so they are combined before any widening."""
    (store,), (source,) = nest.assignments, nest.reads
    assert store.combine
    dtype, count = source.buffer.type.dtype, math.prod(axes.values())
    type, indices = C_TYPES[dtype], places.indices("n", tuple(axes), nest.domain, "int")
    place, total = places.global_element(store.target, nest.domain), f"({C_TYPES[store.value.dtype]})total"
    taking = f"{place} = {total};" if store.fresh else accumulation(store, place, total)
    arguments = [
        f"({type}){literal(identity(store.combine, dtype), dtype)}",
        function_of("int n", [*indices, f"return &{places.private_element(source, nest.domain, lane='0')};"]),
        function_of(f"{type} a, {type} b", [f"return ({type})({applied(store.combine, dtype, 'a', 'b')});"]),
        function_of(f"int n, {type} total", [*indices, taking]),
    ]
    return [f"fold<{count}, {max(WARP // power_of_two_from(count), 1)}>({', '.join(arguments)});"]
