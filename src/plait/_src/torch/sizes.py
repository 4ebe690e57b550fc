"""What PyTorch's symbolic sizes stand for in a program."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from plait._src.engine.ir.sizes import Extent, Shape


class NeedsNumbers(TypeError):
    """A size that varies between calls is used where only a number will do."""


@dataclass(frozen=True)
class Sizes:
    """`batch` is the symbol that counts a value's rows, and has the extent 1. Without it the batch is one row."""

    extents: Mapping[Any, Extent]
    batch: Any = None

    def unchecked(self) -> Sizes:
        """The same sizes, for a graph that may be taken to work on a batch of one."""
        return replace(self, batch=None)

    def has_batch(self, size: Any) -> bool:
        return not isinstance(size, int) and self.batch in size.node.expr.free_symbols

    def is_batch(self, size: Any) -> bool:
        return isinstance(size, torch.SymInt) and size.node.expr == self.batch

    def batch_axes(self, example: object) -> list[int]:
        shape: Sequence[Any] = example.shape if isinstance(example, Tensor) else ()
        return [axis for axis, size in enumerate(shape) if self.has_batch(size)]

    def shape_of(self, example: Tensor) -> Shape:
        return tuple(map(self.number, example.shape))

    def number(self, x: Any) -> Any:
        """A symbolic number's value, which for an integer may be an extent. Anything else is returned as it is."""
        if not isinstance(x, torch.SymInt | torch.SymFloat | torch.SymBool):
            return x
        known = {symbol: extent for symbol, extent in self.extents.items() if isinstance(extent, int)}
        formula = x.node.expr.subs(known)
        return self._polynomial(formula) if formula.free_symbols else x.node.pytype(formula)

    def _polynomial(self, formula: Any) -> Extent:
        if formula.is_Integer:
            return int(formula)
        if formula in self.extents:
            return self.extents[formula]
        if formula.is_Add or formula.is_Mul:
            return functools.reduce(
                operator.add if formula.is_Add else operator.mul, map(self._polynomial, formula.args)
            )
        if formula.is_Pow and formula.exp.is_Integer and formula.exp > 0:
            return functools.reduce(operator.mul, [self._polynomial(formula.base)] * int(formula.exp))
        raise NeedsNumbers(str(formula))
