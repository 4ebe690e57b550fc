"""Writing a model as ONNX that takes a chunk at a time, with its state as inputs and outputs.

The program is the one that a `Stream` runs, translated like any other. What a stream's host works out from counts of
frames is here arithmetic on a vector for each count, with an element for each sequence (`positions`, `choices`).

Each `gather`'s condition is translated before the frames that it chooses, so one call does all rounds.
"""

from __future__ import annotations

from collections.abc import Sequence

from plait._src.base.errors import ArgumentError
from plait._src.base.files import FilePath
from plait._src.engine.ir.primitives.rows import DefineAxis
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import reopen
from plait._src.engine.ir.types import BATCH, INT64, Space, Type
from plait._src.formats.onnx import LENGTHS, STATE
from plait._src.formats.onnx.export.axes import Axes
from plait._src.formats.onnx.export.interface import Interface
from plait._src.formats.onnx.export.lowering import ExportLowering, input_dtypes, prepared
from plait._src.formats.onnx.export.streaming.choices import marker_of
from plait._src.formats.onnx.export.streaming.positions import Positions
from plait._src.formats.onnx.export.streaming.states import States
from plait._src.formats.onnx.export.tensors import Names, Tensor, stored_as
from plait._src.formats.onnx.export.translation import Translation
from plait._src.formats.onnx.export.writing import assemble, stored_tensor, write
from plait._src.model.graph.stored import Stored
from plait._src.model.graph.variable import Variable
from plait._src.model.ops import combine
from plait._src.model.streaming.rewriting import Rewritten


def export_stream(outputs: Sequence[Variable], path: FilePath, *, external_weights: bool, as_ids: bool) -> None:
    """The outputs are those of a model that a `Stream` has taken."""
    arguments, names = combine(outputs).arguments, Names()
    if as_ids and not any(x.is_sparse for x in arguments):
        raise ArgumentError("ids=True applies to sparse inputs, and the model has none")
    input_names = [names.claim(_unlike_a_state(x.name) or "input") for x in arguments]
    output_names = [names.claim(_unlike_a_state(y.name) or "output") for y in outputs]
    lowering = ExportLowering(outputs, arguments, as_ids)
    # Nodes are not named, since a name is a node too, and would change which values wait together.
    whole = lowering.build.finish([lowering[y] for y in outputs])
    stream = Rewritten(whole)
    program = prepared(_with_conditions_first(stream))

    translation = Translation(names)
    axes, types = translation.axes, whole.inputs[: len(arguments)]
    interface = Interface(axes, is_ragged=True, is_batched=not stream.mixes_sequences)
    inputs = interface.add_inputs(input_names, types, input_dtypes(arguments, types))
    states = States(axes, interface)
    positions = Positions(axes, states, stream)
    inputs = [_fitted(axes, *pair) for pair in zip(inputs, program.inputs, strict=False)]
    weights: dict[str, Stored] = {}

    def input_at(position: int) -> Tensor:
        if position < len(inputs):
            return inputs[position]
        if position >= len(whole.inputs):
            return positions.histories[position - len(whole.inputs)].value
        return stored_tensor(axes.graph, lowering.arrays[position], lowering.weights.get(position), weights)

    results = translation.run(program, input_at)
    for history, x in zip(positions.histories, results[len(outputs) :], strict=True):
        history.next = x
    positions.keep()
    spaces = [program[number].type.space for number in program.outputs]
    lengths = [_add_output(axes, interface, states, *each) for each in zip(output_names, results, spaces, strict=False)]
    for name, counts in zip(output_names, lengths, strict=True):
        interface.add_output(names.claim(name + LENGTHS), counts, BATCH)
    states.add_outputs()
    write(assemble(axes.graph, interface, weights, "stream"), axes.graph.arrays, path, external_weights)


def _unlike_a_state(name: str) -> str:
    """Callers tell the states by their names."""
    return name.replace(STATE, STATE.capitalize())


def _with_conditions_first(stream: Rewritten) -> Program:
    """They become definitions, the earliest first, so each is translated before whatever has the frames it chooses."""
    copy, count = reopen(stream.increment.program), stream.output_count
    results = copy.outputs
    for axis in sorted(stream.chosen, key=lambda axis: stream.chosen_on[axis].level):
        results[count + stream.chosen.index(axis)].apply(DefineAxis(marker_of(axis)))
    return copy.build.finish([*results[:count], *results[count + len(stream.chosen) :]])


def _fitted(axes: Axes, x: Tensor, type: Type) -> Tensor:
    """A chunk may have no steps, or spare ones."""
    if not type.space.is_sequence:
        return x
    # This fails unless it has the steps of the first input on its axis. Padding could stand in for a missing one.
    x = x.apply("Reshape", axes.graph.sizes(x.shape), allowzero=1)
    return x.pad(0, 0, 1).slice(0, 0, axes[type.space].width)


def _add_output(axes: Axes, interface: Interface, states: States, name: str, x: Tensor, space: Space) -> Tensor:
    """With only the steps that some sequence has. Returns its lengths."""
    if space.is_sequence:
        lengths = axes[space].lengths
    else:
        # What depends on no sequence is one frame, which comes at the end.
        rank = len(x.shape) - len(axes.lead(space))
        lengths = states.is_last.cast(INT64)
        x = x.cast(stored_as(x.dtype)).where(states.is_last.reshape((1, BATCH.rows, *[1] * rank)), 0).cast(x.dtype)
    shown = Space(f"output {name}")
    axes.declare_measured(shown, lengths.reduce("max", [0], keep=True))
    interface.add_output(name, x.slice(0, 0, axes[shown].width), shown)
    return lengths
