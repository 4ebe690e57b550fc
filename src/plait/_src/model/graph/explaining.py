"""Showing what the compiler makes of a graph."""

from __future__ import annotations

from collections.abc import Sequence

from plait._src.base.errors import entry_point
from plait._src.engine.autodiff import vjp
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.pipeline import ready_to_run
from plait._src.engine.compiler.printing import format_schedule
from plait._src.engine.compiler.variants import variants_of
from plait._src.engine.ir.program import Program
from plait._src.engine.runtime.devices import DeviceDescriptor, card_of, running_on
from plait._src.engine.runtime.executable import Placement, forced_backend, placement
from plait._src.engine.runtime.stages import divide_into_stages
from plait._src.model.graph.evaluation import arguments_of, leaves_of, ready_to_differentiate
from plait._src.model.graph.function import Function, as_variables
from plait._src.model.graph.lowering import InputForm, Lowering, unbound_placeholder
from plait._src.model.graph.variable import Variable


@entry_point
def explain(
    function: Function | Variable | Sequence[Function | Variable],
    gradient: bool = False,
    device: DeviceDescriptor | None = None,
) -> str:
    """The compiled schedule as text: buffers, loops, fused kernels and products, each with its source line.

    Args:
        function: A model whose inputs are declared, or a list of its outputs. Nothing is run.
        gradient: Give the schedule for the outputs and for the parameters' gradients of their sum, in training mode.
        device: The device to plan for. None is the default one. For a GPU the text also says how each loop is run, and
            why.

    Example:
        >>> h = P.layers.Recurrence(P.layers.GRU(64))(P.sequence.input_variable(3))
        >>> "loop" in P.debugging.explain(h)
        True
    """
    with running_on(device):
        place = placement(forced_backend())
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
    for stage in divide_into_stages(ready_to_run(copy.build.finish([*outputs, *gradients], copy.updates), options)):
        sections.append(_for_gpu(stage.program, options, place) if place else _for_cpu(stage.program, options))
        sections += [f"the host then finds the lengths of {axis}" for axis in stage.axes]
    return "\n\n".join(sections)


def _for_cpu(program: Program, options: Options) -> str:
    from plait._src.engine.backends.cpu.runner import cpu_schedule
    from plait._src.engine.backends.cpu.target import host_target
    from plait._src.engine.backends.cpu.threads import thread_count

    threads, target = thread_count(), host_target()
    sections = [format_schedule(cpu_schedule(program, options, threads, target))]
    for variant in variants_of(program, options, threads, target.vector_bytes):
        schedule = cpu_schedule(variant.program(), options, threads, target, fills_lanes=True)
        sections.append(f"or, for {variant.use}\n{format_schedule(schedule)}")
    return "\n\n".join(sections)


def _for_gpu(program: Program, options: Options, place: Placement) -> str:
    from plait._src.engine.backends.cuda.runner import explain_for_card
    from plait._src.engine.backends.cuda.target import Target

    return explain_for_card(program, options, Target(card_of(place.device).properties, place.precision))
