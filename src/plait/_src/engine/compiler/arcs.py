"""The task for the sums over a weighted graph's arcs."""

from __future__ import annotations

from dataclasses import dataclass

from plait._src.engine.compiler.buffers import Access
from plait._src.engine.compiler.tasks import LibraryTask
from plait._src.engine.ir.primitives.arcs import Part, SumOfShares
from plait._src.engine.ir.program import Node
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import Type


@dataclass(eq=False)
class SumOverArcs(LibraryTask):
    """`LogSumOverArcs`, or else the primitive `shares`. Its operands are contiguous."""

    shares: SumOfShares | None
    arcs: Extent
    states: Extent
    labels: Extent

    @staticmethod
    def of(node: Node, result: Access, operands: list[Access], types: list[Type]) -> SumOverArcs:
        shares = node.primitive if isinstance(node.primitive, SumOfShares) else None
        _, _, arcs, states, labels = (type.shape[-1] for type in types[:5])
        return SumOverArcs(node.type.space, node.location, result, operands, shares, arcs, states, labels)

    @property
    def into(self) -> Part:
        return self.shares.into if self.shares else Part.TARGET

    @property
    def work(self) -> Extent:
        return 8 * self.arcs + 32 * (self.states + self.labels)

    @property
    def details(self) -> str:
        return f"{self.arcs} arcs by {self.into}"
