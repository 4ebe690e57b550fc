"""The card to generate code for, and the precision of its products."""

from __future__ import annotations

from dataclasses import dataclass

from plait._src.engine.backends.cuda.cards import Properties
from plait._src.engine.compiler.stacks import MultiplyStacks
from plait._src.engine.compiler.tasks import MatrixTask, WindowTask
from plait._src.engine.ir.sizes import typical
from plait._src.engine.ir.types import FLOAT64

_BLOCKS_PER_MULTIPROCESSOR = 16
_FIRST_WITH_TF32 = 80
_WEIGHTS_WORTH_ROUNDING = 4096
"""A product with fewer gains nothing from tensor cores, so it stays exact."""
_UNITS = {"tf32": "Tf32", "bfloat16": "Bfloat16", "float32": "Exact<float>", "float64": "Exact<double>"}


@dataclass(frozen=True)
class Target:
    card: Properties
    precision: str
    """Of large float32 products."""

    def precision_of(self, task: MatrixTask | WindowTask | MultiplyStacks) -> str:
        if task.result.buffer.type.dtype == FLOAT64:
            return "float64"
        if isinstance(task, WindowTask):
            weights = task.outputs * task.channels * len(task.offsets)
        else:
            weights = task.depth * task.width
        rounds = self.card.architecture >= _FIRST_WITH_TF32 and typical(weights) >= _WEIGHTS_WORTH_ROUNDING
        return self.precision if rounds else "float32"

    def rounds(self, task: MatrixTask | WindowTask | MultiplyStacks) -> bool:
        return self.precision_of(task) in ("tf32", "bfloat16")

    def unit_of(self, task: MatrixTask | WindowTask | MultiplyStacks) -> str:
        """The way to multiply, as units.cuh names it."""
        return _UNITS[self.precision_of(task)]

    @property
    def most_blocks(self) -> int:
        return _BLOCKS_PER_MULTIPROCESSOR * self.card.multiprocessors

    def blocks(self, wanted: int) -> int:
        """The nearest number that a grid may have."""
        return max(min(wanted, self.most_blocks), 1)
