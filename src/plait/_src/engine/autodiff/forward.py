"""Forward mode: each primitive's JVP rule, applied once."""

from __future__ import annotations

from collections.abc import Sequence

from plait._src.engine.autodiff.activity import active_nodes
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.value import Value, add_all


def jvp(
    build: Builder, outputs: Sequence[Value], seeds: Sequence[tuple[Value, Value]], *, to_transpose: bool = False
) -> list[Value]:
    """The tangents of `outputs` when each seed's first value is perturbed along its second.

    With `to_transpose`, they may hold nodes whose only meaning is their transpose.
    """
    given: dict[int, list[Value]] = {}
    for primal, tangent in seeds:
        given.setdefault(build.resolve(primal.number), []).append(tangent)
    results = [build.resolve(output.number) for output in outputs]
    active = active_nodes(build, given, results)
    # Declaring every tangent before defining any is all that cycles need.
    tangents = {number: build.declare(build.nodes[number].type) for number in active}
    for number in active:
        node = build.nodes[number]
        operands = [Value(build, operand) for operand in build.operands(number)]
        incoming = [
            tangents.get(operand.number) if node.primitive.is_differentiable(position) else None
            for position, operand in enumerate(operands)
        ]
        with build.at(node.location.differentiated()):
            terms = list(given.get(number, ()))
            if any(tangent is not None for tangent in incoming):
                rule = node.primitive.linearize if to_transpose else node.primitive.jvp
                terms.append(rule(Value(build, number), operands, incoming))
            build.define(tangents[number], add_all(terms))
    return [tangents[number] if number in tangents else Value(build, number).full(0) for number in results]
