"""A model's inputs and outputs.

Each passes through an alias whose custom attributes hold what the file declared, and export reads them back.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx import ValueInfoProto

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.sizes import Extent
from plait._src.formats.onnx.declarations import INPUT, OUTPUT, Declaration, declaring
from plait._src.formats.onnx.importing import sizes
from plait._src.formats.onnx.importing.calls import Item
from plait._src.formats.onnx.importing.messages import element_type
from plait._src.formats.onnx.importing.steps import BatchAxis
from plait._src.formats.onnx.importing.tensors import Tensor, batched, check_shape, storage_type, unbatched
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.dimensions import FREE
from plait._src.model.graph.function import Function, apply
from plait._src.model.graph.operation import Combine
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.sized import ReshapeTo


def _declared_sizes(info: ValueInfoProto) -> Sequence[int | str]:
    """A free dimension is given by its name, or by the empty string."""
    if not info.type.HasField("tensor_type") or not info.type.tensor_type.HasField("shape"):
        kind = "has no declared shape" if info.type.HasField("tensor_type") else "is not a tensor"
        raise UnsupportedError(f"its input {info.name!r} {kind}")
    return Declaration.of(info).sizes


def make_inputs(infos: Sequence[ValueInfoProto], with_batch: bool) -> tuple[list[Tensor], BatchAxis]:
    """With `with_batch`, the first free dimension that leads a shape becomes the batch axis wherever it leads one."""
    shapes = [_declared_sizes(info) for info in infos]
    # Exporters write "?" or nothing for sizes that are unrelated.
    keys = [
        [(position, axis) if size in ("", "?") else size for axis, size in enumerate(shape)]
        for position, shape in enumerate(shapes)
    ]
    batch = next((each[0] for each in keys if each and not isinstance(each[0], int)), None) if with_batch else None
    variables, known = [], dict[object, Extent]()
    for info, each in zip(infos, keys, strict=True):
        check_shape(tuple(size if isinstance(size, int) else 1 for size in each))
        has_batch = batch is not None and each[:1] == [batch]
        dims = tuple(size if isinstance(size, int) else FREE for size in each[has_batch:])
        dtype, axes = element_type(info.type.tensor_type.elem_type), [Axis.default_batch_axis()] * has_batch
        argument = Variable(dims, storage_type(dtype), dynamic_axes=axes, name=info.name)
        variables.append(variable := declaring(argument, INPUT, info).output)
        for axis, key in enumerate(each, -has_batch):
            if not isinstance(key, int) and key not in known and (key != batch or axis < 0):
                label = key if isinstance(key, str) and key.isidentifier() and len(key) < 40 else f"?{len(known)}"
                known[key] = sizes.Dimension(label, variable, None if axis < 0 else axis).size
    tensors = [
        Tensor(
            tuple(key if isinstance(key, int) else known[key] for key in each),
            element_type(info.type.tensor_type.elem_type),
            variable,
            0 if variable.has_batch_axis() else None,
            work=math.inf,
        )
        for info, each, variable in zip(infos, keys, variables, strict=True)
    ]
    return tensors, BatchAxis(known.get(batch), is_of_inputs=batch is not None)


def _result(name: str, item: Item, batch: BatchAxis) -> Tensor:
    if isinstance(item, tuple):
        raise UnsupportedError(f"its output {name!r} is a sequence of tensors")
    return (
        batched(item, 0, item.shape[0]) if batch.is_of_inputs and item.shape[:1] == (batch.size,) else unbatched(item)
    )


def _freed_as_declared(constant: Variable, info: ValueInfoProto) -> Variable:
    """A size that the file names is a free dimension, even if no input is there to change it."""
    dims = info.type.tensor_type.shape.dim
    if len(dims) != len(constant.shape) or not any(each.dim_param for each in dims):
        return constant
    formulas = (f"0.{axis}" if dims[axis].dim_param or n < 0 else str(n) for axis, n in enumerate(constant.shape))
    return apply(ReshapeTo(tuple(formulas)), constant).output


def make_function(
    inputs: Sequence[Tensor], outputs: Sequence[tuple[ValueInfoProto, Item]], batch: BatchAxis
) -> Function:
    """Its arguments are all the inputs, in their order."""
    results = [_result(info.name, item, batch) for info, item in outputs]
    variables, arguments = [x.variable for x in results], [x.variable for x in inputs]
    if not arguments:
        variables = [_freed_as_declared(x, info) for x, (info, _) in zip(variables, outputs, strict=True)]
    elif apply(Combine(), *variables).arguments != apply(Combine(), *arguments).arguments:
        # Arguments are listed as a walk meets them, so the first operation that it visits measures them all.
        formulas = (f"{len(arguments)}.{axis}" if n < 0 else str(n) for axis, n in enumerate(variables[0].shape))
        variables[0] = apply(ReshapeTo(tuple(formulas)), *arguments, variables[0]).output
    named = [declaring(y, OUTPUT, info, info.name) for y, (info, _) in zip(variables, outputs, strict=True)]
    return named[0] if len(named) == 1 else apply(Combine(), *named)
