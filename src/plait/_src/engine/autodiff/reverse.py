"""Reverse mode: forward mode, then the transpose of the linear program that it made."""

from __future__ import annotations

from collections.abc import Sequence

from plait._src.engine.autodiff.activity import active_nodes
from plait._src.engine.autodiff.forward import jvp
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.value import Value, add_all


def vjp(build: Builder, seeds: Sequence[tuple[Value, Value]], wrt: Sequence[Value]) -> list[Value]:
    """The gradients for `wrt` of the sum of each seed's first value times its second, the cotangent."""
    directions = [build.declare(value.type) for value in wrt]  # Never defined: transposing removes all uses.
    outputs = [output for output, _ in seeds]
    cotangents = [cotangent for _, cotangent in seeds]
    tangents = jvp(build, outputs, list(zip(wrt, directions, strict=True)), to_transpose=True)
    return transpose(build, list(zip(tangents, cotangents, strict=True)), directions)


def transpose(build: Builder, seeds: Sequence[tuple[Value, Value]], sources: Sequence[Value]) -> list[Value]:
    """Pull cotangents back to `sources`, of which the seeds' first values are linear functions."""
    results = [build.resolve(output.number) for output, _ in seeds]
    linear = active_nodes(build, [source.number for source in sources], results)
    cotangents = {number: build.declare(build.nodes[number].type) for number in linear}
    terms: dict[int, list[Value]] = {number: [] for number in linear}
    for number, (_, cotangent) in zip(results, seeds, strict=True):
        if number in terms:
            terms[number].append(cotangent)
    for number in reversed(linear):
        node = build.nodes[number]
        operands = [Value(build, operand) for operand in build.operands(number)]
        with build.at(node.location):
            for position, operand in enumerate(operands):
                if operand.number in terms and node.primitive.is_differentiable(position):
                    terms[operand.number].append(node.primitive.transpose(cotangents[number], operands, position))
    for number in linear:
        with build.at(build.nodes[number].location):
            build.define(cotangents[number], add_all(terms[number]))
    return [cotangents[source.number] if source.number in cotangents else source.full(0) for source in sources]
