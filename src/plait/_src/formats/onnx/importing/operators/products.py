"""Matrix products."""

from __future__ import annotations

from collections import Counter

from plait._src.base.errors import DataError
from plait._src.engine.ir.sizes import volume
from plait._src.formats.onnx.importing.arrays import (
    along,
    arange,
    broadcast_to,
    matmul,
    move_axis,
    reduced,
    reshape,
    transpose,
)
from plait._src.formats.onnx.importing.calls import Call, Converter
from plait._src.formats.onnx.importing.sizes import broadcast_shape
from plait._src.formats.onnx.importing.tensors import Tensor

_Labelled = tuple[Tensor, list[str]]


def _general_product(call: Call) -> Tensor:
    call.ignore("broadcast")
    left, right = (
        move_axis(x, -1, -2) if call.get(f"trans{name}", 0) and x.rank > 1 else x
        for x, name in ((call[0], "A"), (call[1], "B"))
    )
    product, alpha, beta = matmul(left, right), call.get("alpha", 1), call.get("beta", 1)
    product = product if alpha == 1 else product * alpha
    if (bias := call.optional(2)) is None or beta == 0:
        return product
    return product + (bias if beta == 1 else bias * beta)


def _labels(term: str, spread: int) -> list[str]:
    """An ellipsis stands for `spread` axes, which are labelled by their distance from its end."""
    before, ellipsis, after = term.partition("...")
    return [*before, *(f"{n} to go" for n in range(spread, 0, -1) if ellipsis), *after]


def _summed_to(x: Tensor, labels: list[str], wanted: list[str]) -> _Labelled:
    """With each wanted label once. A label that repeats takes the diagonal."""
    for axis, label in enumerate(labels):
        if (first := labels.index(label)) != axis:
            x = (
                along(arange(x.shape[axis]), axis, x.rank)
                .map("Equal", along(arange(x.shape[first]), first, x.rank))
                .select(x, 0)
            )
    dropped = [axis for axis, label in enumerate(labels) if label not in wanted or labels.index(label) != axis]
    return reduced(x, "Sum", dropped, keep=False), [label for axis, label in enumerate(labels) if axis not in dropped]


def _ordered(x: Tensor, labels: list[str], order: list[str]) -> Tensor:
    return transpose(x, [labels.index(label) for label in order])


def _contracted(first: _Labelled, second: _Labelled, wanted: list[str]) -> _Labelled:
    (left, ours), (right, theirs) = _summed_to(*first, wanted + second[1]), _summed_to(*second, wanted + first[1])
    shared, inner = ([n for n in ours if n in theirs and (n in wanted) == is_kept] for is_kept in (True, False))
    rows, columns = [n for n in ours if n not in theirs], [n for n in theirs if n not in ours]
    left, right = _ordered(left, ours, shared + rows + inner), _ordered(right, theirs, shared + inner + columns)
    lead, kept = len(shared), len(shared) + len(rows)
    heights, widths = left.shape[lead:kept], right.shape[lead + len(inner) :]
    depths = broadcast_shape([left.shape[kept:], right.shape[lead : lead + len(inner)]])
    left, right = broadcast_to(left, depths), broadcast_to(right, depths + widths)
    left = reshape(left, (*left.shape[:lead], *([volume(heights)] if shared else heights), volume(depths)))
    product = matmul(left, reshape(right, (*right.shape[:lead], volume(depths), volume(widths))))
    return reshape(product, (*product.shape[:lead], *heights, *widths)), shared + rows + columns


def _einstein_sum(call: Call) -> Tensor:
    equation = call.get("equation").replace(" ", "")
    given, arrow, result = equation.partition("->")
    pairs = list(zip(call.tensors(), given.split(","), strict=True))
    operands = [(x, _labels(term, x.rank - len(term) + 3)) for x, term in pairs]
    if any(x.rank != len(labels) for x, labels in operands):
        raise DataError(f"its equation {equation!r} does not fit the shapes of its inputs")
    once = sorted(label for label, count in Counter(given).items() if count == 1 and label.isalpha())
    spread = max((x.rank - len(term) + 3 for x, term in pairs if "..." in term), default=0)
    wanted = _labels(result if arrow else "..." + "".join(once), spread)
    total, *others = operands
    later = Counter(label for _, labels in others for label in labels)
    for other in others:
        later -= Counter(other[1])
        total = _contracted(total, other, wanted + list(later))
    return _ordered(*_summed_to(*total, wanted), wanted)


CONVERTERS: dict[str, Converter] = {
    "MatMul": lambda call: matmul(call[0], call[1]),
    "Gemm": _general_product,
    "Einsum": _einstein_sum,
}
