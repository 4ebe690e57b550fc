"""Matrix products and determinants."""

from __future__ import annotations

from plait._src.formats.onnx.importing.arrays import move_axis
from plait._src.formats.onnx.importing.calls import Converter, OperatorCall
from plait._src.formats.onnx.importing.products import contracted, matmul
from plait._src.formats.onnx.importing.tensors import Tensor, applied, sample_of, samples, with_static
from plait._src.tensor.products import parse_einsum


def _general_product(call: OperatorCall) -> Tensor:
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


def _einstein_sum(call: OperatorCall) -> Tensor:
    operands = call.tensors()
    return contracted(operands, *parse_einsum(call.get("equation"), [x.rank for x in operands]))


def _determinant(call: OperatorCall) -> Tensor:
    x = with_static(call[0], call[0].rank - 2, call[0].rank - 1)
    return samples(applied("det", sample_of(x)), x.batch, x.batch_size)


CONVERTERS: dict[str, Converter] = {
    "MatMul": lambda call: matmul(call[0], call[1]),
    "Gemm": _general_product,
    "Einsum": _einstein_sum,
    "Det": _determinant,
}
