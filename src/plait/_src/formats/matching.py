"""Whether a stored model computes what a network does, and which of its values stands for each of the network's.

The two are walked side by side from their outputs. Uids, names and the division into blocks make no difference.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from plait._src.base.errors import DataError
from plait._src.base.location import Location
from plait._src.formats import spellings
from plait._src.formats.codes import Op
from plait._src.formats.records import Leaf
from plait._src.formats.wiring import Part, Result, Wiring, kind_of, role_of
from plait._src.model.graph.variable import Kind

_Pairs: TypeAlias = list[tuple[Part, Part]]
_LOOK_AHEAD = 3
"""How many operations deep operands are compared, to choose their order."""


class Mismatch(DataError):
    """The file holds another network."""


def paired_values(ours: Wiring, theirs: Wiring) -> list[tuple[Leaf, Leaf]]:
    """Our parameters and changeable constants, each with the file's. Raises `Mismatch` at the first difference.

    Either side may have further outputs, as a checkpoint has the loss beside the model, and their order is free.
    """
    walk, own, stored = _Walk(ours, theirs), ours.outputs(), theirs.outputs()
    has_fewer = len(own) <= len(stored)
    fewer, others = (own, stored) if has_fewer else (stored, own)
    for output in fewer:
        del others[walk.match_first((output, x) if has_fewer else (x, output) for x in others)]
    for leaf in ours.leaves:
        is_needed = leaf.kind is Kind.PARAMETER or leaf.uid in ours.overwritten
        if is_needed and leaf.uid not in walk.stored_for:
            raise Mismatch(f"it has no value for {ours.describe(leaf)} of this network", at=ours.location(leaf))
    return [(ours.model.leaves[uid], leaf) for uid, leaf in walk.stored_for.items() if leaf.value is not None]


class _Walk:
    def __init__(self, ours: Wiring, theirs: Wiring) -> None:
        self._ours, self._theirs = ours, theirs
        self.stored_for: ChainMap[str, Leaf] = ChainMap()
        """By the uids of our leaves, but for literals."""
        self._own_for: ChainMap[str, Leaf] = ChainMap()
        self._visited: ChainMap[str, frozenset[str]] = ChainMap()
        """For each of our parts, those of the file that it has been compared with."""

    def match_first(self, candidates: Iterable[tuple[Part, Part]]) -> int:
        """The position of the first pair that matches. One that does not leaves no trace."""
        tables: list[ChainMap[Any, Any]] = [self.stored_for, self._own_for, self._visited]
        differences = []
        for position, pair in enumerate(candidates):
            for table in tables:
                table.maps.insert(0, {})
            try:
                self._match(*pair)
            except Mismatch as difference:
                differences.append(difference)
                for table in tables:
                    del table.maps[0]
                continue
            for table in tables:
                table.update(table.maps.pop(0))
            return position
        raise differences[0]

    def _match(self, own: Part, stored: Part) -> None:
        pending = [(own, stored, self._ours.location(own))]
        lenders: list[tuple[Part, Part, Location | None]] = []
        while pending or lenders:
            is_lender = not pending
            own, stored, place = (pending or lenders).pop()
            met = self._visited.get(own.uid, frozenset())
            if stored.uid in met or (is_lender and met):
                continue
            self._visited[own.uid] = met | {stored.uid}
            place = self._ours.location(own) or place
            try:
                following = [(*pair, place) for pair in self._step(own, stored)]
            except Mismatch as difference:
                difference.at = place
                raise
            # Any value along an axis may lend it, so a lender is compared only if it has no other use.
            if kind_of(own) == kind_of(stored) == Op.ReconcileDynamicAxis.name:
                lenders.append(following.pop())
            pending += reversed(following)

    def _step(self, own: Part, stored: Part) -> _Pairs:
        """Compare two parts, and give the pairs that must match for them to."""
        if kind_of(own) != kind_of(stored):
            return self._respelled(own, stored)
        if isinstance(own, Leaf) and isinstance(stored, Leaf):
            self._pair(own, stored)
            return []
        if isinstance(own, Leaf) or isinstance(stored, Leaf) or own.position != stored.position:
            raise self._unlike(own, stored)
        if own.call.op in spellings.RESHAPING:
            return self._reshapings(own, stored)
        wanted, found = spellings.settings_of(own.call), spellings.settings_of(stored.call)
        if (own.call.body or stored.call.body) and not (wanted and found):
            if self._ours.kinds_within(own.call) == self._theirs.kinds_within(stored.call):
                return [(self._ours.opened(own), self._theirs.opened(stored))]
            wanted = spellings.settings_within(own.call, self._ours.model)
            found = spellings.settings_within(stored.call, self._theirs.model)
        self._check_settings(own, wanted, found)
        return self._operands(own, stored)

    def _respelled(self, own: Part, stored: Part) -> _Pairs:
        """For parts of different kinds."""
        if any(isinstance(x, Result) and x.call.body for x in (own, stored)):
            return [(self._ours.opened(own), self._theirs.opened(stored))]
        for patterns in spellings.ALIKE:
            for own_form, stored_form in patterns, patterns[::-1]:
                wanted, found = self._ours.subject_of(own_form, own), self._theirs.subject_of(stored_form, stored)
                if wanted and found:
                    return [(wanted, found)]
        if isinstance(stored, Leaf):
            raise self._unlike(own, stored)
        kinds = kind_of(own), kind_of(stored)
        inner = next(iter(self._theirs.operands(stored.call)), None)
        if isinstance(own, Result) and {own.call.op, stored.call.op} == spellings.RESHAPING:
            return self._reshapings(own, stored)
        if isinstance(own, Result) and kinds == ("ReduceElements", "Squeeze") and isinstance(inner, Result):
            dropping = replace(inner.call, attributes={**inner.call.attributes, "reductionKeepDimensions": False})
            return [(own, Result(dropping, 0))]
        if kinds == ("constant", "Reciprocal") and isinstance(inner, Leaf) and inner.kind is Kind.CONSTANT:
            with np.errstate(divide="ignore"):
                return [(own, replace(inner, value=np.asarray(1 / np.asarray(inner.value))))]
        raise self._unlike(own, stored)

    def _reshapings(self, own: Result, stored: Result) -> _Pairs:
        wanted, found = self._ours.shape(own), self._theirs.shape(stored)
        settings = spellings.settings_of(own.call), spellings.settings_of(stored.call)
        if settings[0] == settings[1]:
            return self._operands(own, stored)
        if wanted is None or found is None:
            self._check_settings(own, *settings)
        self._check_settings(own, {"shape": wanted}, {"shape": found})
        return [(self._ours.before_reshaping(own), self._theirs.before_reshaping(stored))]

    def _check_settings(self, own: Part, wanted: Mapping[str, Any], found: Mapping[str, Any]) -> None:
        for key in {**wanted, **found}:
            if not spellings.is_same_setting(wanted.get(key), found.get(key)):
                raise Mismatch(
                    f"its {self._ours.describe(own)} has {key} {found.get(key)}, "
                    f"where this network's has {wanted.get(key)}"
                )

    def _operands(self, own: Result, stored: Result) -> _Pairs:
        wanted, found = self._ours.operands(own.call), self._theirs.operands(stored.call)
        self._check_settings(own, {"operands": len(wanted)}, {"operands": len(found)})
        if kind_of(own) in spellings.SYMMETRIC:
            found = max(found, found[::-1], key=lambda order: self._likeness(wanted, order, _LOOK_AHEAD))
        return list(zip(wanted, found, strict=True))

    def _likeness(self, wanted: list[Part], found: list[Part], depth: int) -> int:
        total = 0
        for own, stored in zip(wanted, found, strict=False):
            if kind_of(own) != kind_of(stored):
                continue
            total += 1
            if isinstance(own, Leaf) and isinstance(stored, Leaf):
                total += sum([own.name == stored.name, own.shape == stored.shape])
            elif isinstance(own, Result) and isinstance(stored, Result) and depth:
                total += self._likeness(self._ours.operands(own.call), self._theirs.operands(stored.call), depth - 1)
        return total

    def _pair(self, own: Leaf, stored: Leaf) -> None:
        if own.kind is Kind.CONSTANT:
            self._pair_constants(own, stored)
            return
        if own.kind is Kind.PARAMETER:
            _check_shapes(own, stored)
        role = role_of(own)
        are_exchanged = (role, own.name) in self._theirs.names and (role, stored.name) in self._ours.names
        if own.name and stored.name and own.name != stored.name and are_exchanged:
            raise self._unlike(own, stored)
        partners = self.stored_for.setdefault(own.uid, stored), self._own_for.setdefault(stored.uid, own)
        if partners[0] is not stored or partners[1] is not own:
            raise Mismatch(
                f"it is wired in another way: it uses {self._theirs.describe(stored)} in other places "
                f"than this network uses {self._ours.describe(own)}"
            )

    def _pair_constants(self, own: Leaf, stored: Leaf) -> None:
        is_literal = own.variable is None or bool(own.literal)
        if is_literal and own.uid not in self._ours.overwritten:
            if not _have_same_numbers(own, stored):
                difference = self._unlike(own, stored)
                difference.notes.append("numbers in a formula are part of it; only those of a `constant` are restored")
                raise difference
            return
        _check_shapes(own, stored)
        first = self.stored_for.setdefault(own.uid, stored)
        if first is not stored and not _have_same_numbers(first, stored):
            raise Mismatch(f"it has several values where this network has only {self._ours.describe(own)}")

    def _unlike(self, own: Part, stored: Part) -> Mismatch:
        wanted, found = self._ours.describe(own), self._theirs.describe(stored)
        if wanted == found:
            return Mismatch(f"it differs from this network in {found}")
        return Mismatch(f"it has {found} where this network has {wanted}")


def _check_shapes(own: Leaf, stored: Leaf) -> None:
    are_numbers = own.kind is Kind.CONSTANT and math.prod(own.shape or ()) == math.prod(stored.shape or ()) == 1
    if own.shape != stored.shape and not are_numbers:
        raise Mismatch(
            f"its {role_of(stored)} {stored.name or stored.uid!r} has shape {stored.shape}, "
            f"where this network's {own.name or own.uid!r} has {own.shape}"
        )


def _have_same_numbers(own: Leaf, stored: Leaf) -> bool:
    wanted, found = np.asarray(own.value), np.asarray(stored.value)
    if wanted.shape != found.shape and not wanted.size == found.size == 1:
        return False
    tolerance = spellings.ROUNDING if wanted.dtype.kind == "f" else 0
    return bool(np.allclose(wanted, found, rtol=tolerance, atol=0, equal_nan=True))
