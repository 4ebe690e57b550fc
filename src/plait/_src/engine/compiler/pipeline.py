"""The passes from program to program, in order."""

from __future__ import annotations

from collections.abc import Callable

from plait._src.base.errors import InvalidProgram
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.passes.boundaries import simplify_boundaries
from plait._src.engine.compiler.passes.boxes import search_boxes_in_loops
from plait._src.engine.compiler.passes.hoist import hoist_sums
from plait._src.engine.compiler.passes.indicators import replace_indicators
from plait._src.engine.compiler.passes.products import (
    expand_thin_products,
    merge_outer_products,
    merge_products,
    split_products,
)
from plait._src.engine.compiler.passes.row_products import rewrite_row_products
from plait._src.engine.compiler.passes.simplify import simplify
from plait._src.engine.compiler.passes.stopping import stop_loops
from plait._src.engine.compiler.passes.window_products import multiply_before_windows
from plait._src.engine.compiler.scheduling import recomputing
from plait._src.engine.ir.primitives.custom import CustomDerivative
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import Copier, rewrite
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.value import Value
from plait._src.engine.ir.verify import verify

_REWRITES: list[tuple[str, Callable[[Program], Program]]] = [
    ("simplify", simplify),
    ("simplify", simplify_boundaries),
    ("thin-products", rewrite_row_products),
    ("split-products", split_products),
    ("window-products", multiply_before_windows),
    ("hoist", hoist_sums),
    ("merge-products", merge_products),
    ("merge-products", merge_outer_products),
    ("thin-products", expand_thin_products),
    ("simplify", simplify),
    ("native-indexing", replace_indicators),
    ("native-indexing", search_boxes_in_loops),
    ("stop-loops", stop_loops),
    ("simplify", simplify),
]


def optimize(program: Program, options: Options) -> Program:
    """Rewrite a program. Doing so before differentiating, as well as after, gives the gradient the same shape."""
    _ = program.execution_order  # Reports an impossible recurrence before any pass disguises it.
    last_simplified = None
    for name, run_pass in _REWRITES:
        is_needless = run_pass is simplify and program is last_simplified
        if is_needless or not options.runs(name):
            continue
        program = run_pass(program)
        if run_pass is simplify:
            last_simplified = program
        if options.verify:
            try:
                verify(program)
            except InvalidProgram as fault:
                raise InvalidProgram(f"after the pass {name}: {fault}") from None
    return program


def ready_to_run(program: Program, options: Options) -> Program:
    """Optimize a program that will not be differentiated again, and so needs no custom derivatives."""
    program = optimize(_without_custom_derivatives(program), options)
    return _without_custom_derivatives(program)  # Stopping a loop makes some.


def ready_to_cut(program: Program, early_outputs: int, options: Options, is_for_card: bool) -> Program:
    """Choose what the second half of a program computes again. The first half gives the first `early_outputs`."""
    if not options.runs("recompute") or all(cycle is None for cycle in program.cycle_of):
        return program
    plain = simplified(program)
    updated = [number for _, number in plain.updates]
    early = postorder([*plain.outputs[:early_outputs], *updated, *plain.definitions], plain.operands)
    late = set(range(len(plain.nodes))).difference(early)
    rewritten = recomputing(plain, options, is_for_card, late)
    return program if rewritten is plain else rewritten


def simplified(program: Program) -> Program:
    """Simplify a program that will not be differentiated again. No pass is run that could join its two halves."""
    return simplify(_without_custom_derivatives(program))


def _without_custom_derivatives(program: Program) -> Program:
    has_any = any(isinstance(node.primitive, CustomDerivative) for node in program.nodes)
    return rewrite(program, _plain_value) if has_any else program


def _plain_value(copy: Copier, number: int) -> Value | None:
    node = copy.program[number]
    return copy[node.operands[0]] if isinstance(node.primitive, CustomDerivative) else None
