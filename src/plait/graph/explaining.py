"""Showing what the compiler makes of a graph."""

from __future__ import annotations

from typing import Any

from plait.autodiff import vjp
from plait.compiler.options import Options
from plait.compiler.pipeline import optimize
from plait.compiler.printing import format_schedule
from plait.graph.evaluation import arguments_of, leaves_of, ready_to_differentiate
from plait.graph.function import as_variables
from plait.graph.lowering import InputForm, Lowering, unbound_placeholder
from plait.ir.errors import entry_point
from plait.runtime.stages import divide_into_stages


@entry_point
def explain(function: Any, gradient: bool = False) -> str:
    """The compiled schedule as text: buffers, loops, fused kernels and products, each with its source line.

    With `gradient`, it is the schedule for the outputs and for the gradient of their sum, in training mode.
    """
    from plait.backends.cpu.runner import cpu_schedule
    from plait.backends.cpu.threads import thread_count

    roots = as_variables(function)
    arguments = arguments_of(roots)
    if placeholders := [x for x in arguments if x.is_placeholder]:
        raise unbound_placeholder(placeholders[0])
    lowering = Lowering(roots, {x: InputForm.declared(n, x) for n, x in enumerate(arguments)}, training=gradient)
    parameters = [x for x in leaves_of(roots) if x.is_parameter and gradient]
    copy = ready_to_differentiate(lowering, [lowering[x] for x in (*roots, *parameters)])
    outputs, wrt = copy.outputs[: len(roots)], copy.outputs[len(roots) :]
    gradients = vjp(copy.build, [(y, y.full(1)) for y in outputs], wrt)
    options = Options.from_environment()
    sections = []
    for stage in divide_into_stages(optimize(copy.build.finish([*outputs, *gradients], copy.updates), options)):
        sections.append(format_schedule(cpu_schedule(stage.program, options, thread_count())))
        sections += [f"the host then finds the lengths of {axis}" for axis in stage.axes]
    return "\n\n".join(sections)
