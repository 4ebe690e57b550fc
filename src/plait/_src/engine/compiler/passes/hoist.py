"""Moving work off cycles by regrouping sums."""

from __future__ import annotations

from plait._src.engine.ir.primitives.maps import Map
from plait._src.engine.ir.primitives.products import Product
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import Copier, rewrite
from plait._src.engine.ir.value import Value, add_all

_ADD = Map("add")


def hoist_sums(program: Program) -> Program:
    """Add first the terms that do not depend on the state. That partial sum is then off the cycle.

    Before: (x @ W + h @ R) + b.  After: (x @ W + b) + h @ R.
    """
    cycle_of = program.cycle_of

    def is_inner(number: int) -> bool:
        """Whether it is a sum on a cycle that is only a term of another sum."""
        if program[number].primitive != _ADD or program.use_counts[number] != 1 or cycle_of[number] is None:
            return False
        return program[program.readers[number][0]].primitive == _ADD

    def terms_of(root: int) -> list[int]:
        terms = []
        pending = list(reversed(program.operands(root)))
        while pending:
            number = pending.pop()
            if is_inner(number):
                pending += reversed(program.operands(number))
            else:
                terms.append(number)
        return terms

    def products_first(terms: list[int]) -> list[int]:
        """A product can add an earlier product or a bias for free."""
        products = [term for term in terms if isinstance(program[term].primitive, Product)]
        others = [term for term in terms if not isinstance(program[term].primitive, Product)]
        return products + others

    sums: dict[int, list[int]] = {}
    for number, node in enumerate(program.nodes):
        if node.primitive != _ADD or cycle_of[number] is None or is_inner(number):
            continue
        terms = terms_of(number)
        if len(terms) > 2:
            off_cycle = [term for term in terms if cycle_of[term] != cycle_of[number]]
            on_cycle = [term for term in terms if cycle_of[term] == cycle_of[number]]
            sums[number] = products_first(off_cycle) + products_first(on_cycle)

    def regroup(copy: Copier, number: int) -> Value | None:
        return add_all(copy[term] for term in sums[number]) if number in sums else None

    return rewrite(program, regroup) if sums else program
