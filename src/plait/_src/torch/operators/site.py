"""What a rule knows of the operator that it lowers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, cast

import torch
from torch import Tensor, fx

from plait._src import tensor
from plait._src.base.errors import UnsupportedError
from plait._src.base.location import Location
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.primitives.sources import SizeOf
from plait._src.engine.ir.sizes import Shape, Size
from plait._src.engine.ir.types import FLOAT32, NONE, DType, Space, Type
from plait._src.engine.ir.value import Value
from plait._src.torch.assertions import Assertion
from plait._src.torch.refusals import NeedsWholeBatch, mixing_error
from plait._src.torch.sizes import NeedsNumbers, Sizes
from plait._src.torch.tensors import ELEMENT_TYPES, NARROW_TYPES

Rule: TypeAlias = Callable[..., Value | Sequence[Value | None]]
"""Takes a site and the operator's own arguments. Its result is then converted and broadcast as the graph says."""


def sizes(x: Value) -> tuple[int, ...]:
    """For a rule that needs numbers. A cell that uses it on a size that varies is compiled for each such size."""
    if not all(isinstance(extent, int) for extent in x.shape):
        raise NeedsNumbers(str(x.shape))
    return cast("tuple[int, ...]", x.shape)


def are_equal(left: object, right: object) -> bool:
    """Whether two sizes, or shapes, are the same formula. Comparing them would compare their present values."""
    return str(left) == str(right)


@dataclass
class Context:
    """What the operators of one step share. `seed` gives the call's random seed.

    With `mixed_precision`, half types stand for float32. Without it, a cell that converts to one means to round.
    """

    build: Builder
    space: Space
    sizes: Sizes
    seed: Callable[[], Value]
    mixed_precision: bool = False
    draws: list[fx.Node] = field(default_factory=list)
    assertions: list[Assertion] = field(default_factory=list)

    def forbid(self, faults: Value, message: str, at: Location) -> None:
        """Make it an error for any element to be true."""
        self.assertions.append(Assertion(tensor.any(faults).broadcast_rows(self.space), message, at))


class Site:
    """One node of the graph. `title` is the function that the user called."""

    def __init__(self, node: fx.Node, context: Context, title: str) -> None:
        self.node, self.context, self.title, self.build = node, context, title, context.build
        example = node.meta.get("val")
        self.results: list[Any] = list(example) if isinstance(example, list | tuple) else [example]

    @property
    def location(self) -> Location:
        return self.build.location

    @property
    def shape(self) -> Shape:
        return self.shape_of(self.results[0])

    def shape_of(self, example: Tensor) -> Shape:
        """The shape of one row: for a batch of one, unless the whole batch is one row."""
        return self.context.sizes.shape_of(example)

    def batch_axes(self, example: object) -> list[int]:
        """There are none where the whole batch is one row."""
        return self.context.sizes.batch_axes(example)

    def is_shared(self, example: Tensor) -> bool:
        """Whether several rows must agree on this tensor."""
        return self.context.sizes.batch is not None and not self.batch_axes(example)

    @property
    def dtype(self) -> DType:
        return self._element_type(self.results[0].dtype)

    def _element_type(self, dtype: torch.dtype) -> DType:
        if dtype not in ELEMENT_TYPES:
            raise self.refusal(f"a result of {dtype}")
        return ELEMENT_TYPES[dtype]

    def example(self, position: int = 0) -> Any:
        """An argument as PyTorch saw it, with its symbolic shape."""
        return fx.map_arg(self.node.args[position], lambda node: node.meta["val"])

    def number(self, x: Any, dtype: torch.dtype | None = None) -> Value:
        """A tensor or a Python number, converted as PyTorch converts it: by default, to the result's element type."""
        dtype = dtype or self.results[0].dtype
        ours = self._element_type(dtype)
        if isinstance(x, Size):
            return self.build.apply(SizeOf(x, ours))
        if not isinstance(x, Value):
            dtype = torch.float32 if ours == FLOAT32 else dtype
            exact = torch.tensor(
                x, dtype=torch.float64 if ours.kind == "f" or isinstance(x, float) else None, device="cpu"
            )
            return self.build.fill(exact.to(dtype).item(), Type(ours, NONE, ()))
        if dtype not in NARROW_TYPES:
            return x.cast(ours)
        limits = torch.iinfo(dtype)
        return tensor.bitwise_and(x.cast(ours) - limits.min, limits.max - limits.min) + limits.min

    def fitted(self, value: Value, example: Tensor) -> Value:
        return self.number(value, example.dtype).broadcast_to(self.shape_of(example))

    def axis(self, dim: int, example: Tensor | None = None) -> int:
        """An axis that the operator works along, by default of its first argument. It must not be the batch."""
        example = self.example() if example is None else example
        if (axis := dim % max(example.ndim, 1)) in self.batch_axes(example):
            raise self.mixing()
        return axis

    def axes(self, dims: int | Sequence[int] | None) -> list[int]:
        """Like `axis`. No axes mean all of them."""
        rank = self.example().ndim
        return [self.axis(dim) for dim in ([dims] if isinstance(dims, int) else dims or range(rank))] if rank else []

    def mixing(self) -> NeedsWholeBatch:
        return mixing_error(self.title, self.location)

    def refusal(self, what: str) -> UnsupportedError:
        return UnsupportedError(
            f"the cell uses {self.title} with {what}, and Plait cannot compile that", at=self.location
        )
