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
        if program[number].primitive != _ADD or program.use_counts[number] != 1 or cycle_of[number] is None:
            return False
        return program[program.readers[number][0]].primitive == _ADD

    def terms_of(root: int) -> list[int]:
        terms, pending = [], list(reversed(program.operands(root)))
        while pending:
            if is_inner(number := pending.pop()):
                pending += reversed(program.operands(number))
            else:
                terms.append(number)
        # Products go early, because a product can add an earlier product or a bias for free.
        return sorted(
            terms, key=lambda n: (cycle_of[n] == cycle_of[root], not isinstance(program[n].primitive, Product))
        )

    sums = {
        number: terms
        for number, node in enumerate(program.nodes)
        if node.primitive == _ADD and cycle_of[number] is not None and not is_inner(number)
        if len(terms := terms_of(number)) > 2
    }

    def regroup(copy: Copier, number: int) -> Value | None:
        return add_all(copy[term] for term in sums[number]) if number in sums else None

    return rewrite(program, regroup) if sums else program
