"""Solving and factoring small square matrices, in the last two axes of each sample.

Any axes before those hold a stack of matrices. Like other operations, these have derivatives, and compile inside a
recurrence.
"""

from typing import TYPE_CHECKING

from plait._src.model.ops.public import LINEAR_ALGEBRA as _LINEAR_ALGEBRA

if TYPE_CHECKING:
    from collections.abc import Callable

    from plait._src.model.graph.function import Function

    def __getattr__(name: str) -> Callable[..., Function]: ...


globals().update(_LINEAR_ALGEBRA)
__all__ = [*_LINEAR_ALGEBRA]  # noqa: PLE0604
