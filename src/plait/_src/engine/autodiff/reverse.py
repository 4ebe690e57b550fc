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
    tangents = jvp(build, [output for output, _ in seeds], list(zip(wrt, directions, strict=True)), to_transpose=True)
    return transpose(build, [(t, cotangent) for t, (_, cotangent) in zip(tangents, seeds, strict=True)], directions)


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
        node, operands = build.nodes[number], [Value(build, x) for x in build.operands(number)]
        with build.at(node.location):
            for position, x in enumerate(operands):
                if x.number in terms and node.primitive.is_differentiable(position):
                    terms[x.number].append(node.primitive.transpose(cotangents[number], operands, position))
    for number in linear:
        with build.at(build.nodes[number].location):
            build.define(cotangents[number], add_all(terms[number]))
    return [cotangents.get(source.number) or source.full(0) for source in sources]
