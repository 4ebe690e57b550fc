"""Products of tensors, which keep the batch axis unless they sum along it."""

from __future__ import annotations

from collections.abc import Sequence
from string import ascii_letters

from plait._src.base.errors import ShapeError
from plait._src.formats.onnx.importing import sizes
from plait._src.formats.onnx.importing.nodes import output
from plait._src.formats.onnx.importing.tensors import (
    Tensor,
    applied,
    derived,
    retyped,
    sample_along,
    samples,
    unbatched,
    with_static,
)
from plait._src.model.ops.products import Times


def contracted(operands: Sequence[Tensor], given: Sequence[list[str]], wanted: list[str]) -> Tensor:
    """Einstein's sum, with a label for each axis of each operand and of the result."""
    pairs = list(zip(operands, given, strict=True))
    batch = _batch_label(pairs, wanted)
    equation = _equation(given, wanted, batch)
    if batch is None:
        return retyped(applied("einsum", equation, *map(unbatched, operands)), operands[0].dtype)
    (size,) = sizes.broadcast_shape([(x.shape[labels.index(batch)],) for x, labels in pairs if batch in labels])
    parts = [sample_along(x, labels.index(batch), size) if batch in labels else unbatched(x) for x, labels in pairs]
    return samples(retyped(applied("einsum", equation, *parts), operands[0].dtype), wanted.index(batch), size)


def _equation(given: Sequence[list[str]], wanted: list[str], omitted: str | None) -> str:
    distinct = dict.fromkeys(label for labels in given for label in labels)
    letters = dict(zip(distinct, ascii_letters, strict=False))
    *terms, result = ("".join(letters[label] for label in labels if label != omitted) for labels in (*given, wanted))
    return f"{','.join(terms)}->{result}"


def _batch_label(pairs: Sequence[tuple[Tensor, list[str]]], wanted: list[str]) -> str | None:
    """That of a batch axis, if it is neither summed nor part of a diagonal."""
    found = (labels[x.batch] for x, labels in pairs if x.batch is not None)
    return next((n for n in found if n in wanted and all(labels.count(n) < 2 for _, labels in pairs)), None)


def matmul(left: Tensor, right: Tensor) -> Tensor:
    if not left.rank or not right.rank:
        raise ShapeError("a matrix product cannot take a scalar")
    sizes.simplest([left.shape[-1], right.shape[-2:][0]])
    if right.rank == 2 and left.is_real:
        left, right = with_static(left, left.rank - 1), unbatched(right)
        product = output(Times(), left.variable, right.variable)
        return derived(product, (*left.shape[:-1], right.shape[1]), left.dtype, left.batch, left, right)
    stack = [str(n) for n in range(max(left.rank, right.rank) - 2)]
    rows, columns = ["row"] if left.rank > 1 else [], ["column"] if right.rank > 1 else []
    given = [*stack, *rows, "depth"][-left.rank :], [*stack, "depth", *columns][-right.rank :]
    return contracted([left, right], given, stack + rows + columns)
