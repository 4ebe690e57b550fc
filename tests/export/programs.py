"""Exporting programs of the IR, whose inputs are called x0, x1 and so on."""

from export.agreement import onnx

from plait._src.formats.onnx.export.interface import Interface
from plait._src.formats.onnx.export.lowering import prepared
from plait._src.formats.onnx.export.tensors import Names
from plait._src.formats.onnx.export.translation import Translation
from plait._src.formats.onnx.export.writing import assemble, write


def export(program, path, more_inputs=(), sizes=None):
    program, translation = prepared(program), Translation(Names())
    translation.axes.sizes |= {symbol: translation.graph.constant([n]) for symbol, n in (sizes or {}).items()}
    interface = Interface(translation.axes, is_ragged=True, is_batched=True)
    types = [*program.inputs, *more_inputs]
    inputs = interface.add_inputs([f"x{n}" for n in range(len(types))], types, [type.dtype for type in types])
    for n, (x, number) in enumerate(zip(translation.run(program, inputs.__getitem__), program.outputs, strict=True)):
        interface.add_output(f"y{n}", x, program[number].type.space)
    write(assemble(translation.graph, interface, {}, "random"), {}, path)
    onnx.checker.check_model(path, full_check=True)
