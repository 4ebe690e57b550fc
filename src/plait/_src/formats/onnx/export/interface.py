"""The inputs and outputs of an exported model: their names, their shapes, and the sizes that they give."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnx import ValueInfoProto, helper

from plait._src.engine.ir.geometry import BATCH_SIZE, Requirement
from plait._src.engine.ir.sizes import Extent, atoms_in
from plait._src.engine.ir.types import BATCH, INT64, NONE, DType, Space, Type
from plait._src.formats.onnx import LENGTHS
from plait._src.formats.onnx.declarations import Declaration
from plait._src.formats.onnx.export.axes import Axes
from plait._src.formats.onnx.export.tensors import Tensor, element_type


class Interface:
    """With `is_ragged` each sequence axis has an input for its lengths. Without `is_batched` the batch is 1.

    `declared` has, by their names, the inputs and outputs that are to look as they did in an imported file.
    """

    def __init__(
        self, axes: Axes, is_ragged: bool, is_batched: bool, declared: Mapping[str, Declaration] | None = None
    ) -> None:
        self._declared = declared or {}
        self._axes, self._graph, self._is_ragged, self._is_batched = axes, axes.graph, is_ragged, is_batched
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []
        self._lengths: list[ValueInfoProto] = []
        self._size_names: dict[Extent, str] = {BATCH.rows: "batch"}
        self._spaces: dict[Space, None] = {}

    def add_inputs(self, names: Sequence[str], types: Sequence[Type], dtypes: Sequence[DType]) -> list[Tensor]:
        if not self._is_batched and any(type.space != NONE for type in types):
            self._axes.sizes[BATCH_SIZE] = 1
        tensors = [self._add_input(*each) for each in zip(names, types, dtypes, strict=True)]
        self.inputs += self._lengths
        return tensors

    def _add_input(self, name: str, type: Type, dtype: DType) -> Tensor:
        graph, sizes, space = self._graph, self._axes.sizes, type.space
        unmeasured = Tensor(graph, graph.main, name, dtype, ())
        if space != NONE and BATCH_SIZE not in sizes:
            sizes[BATCH_SIZE] = unmeasured.measure(int(space.is_sequence))
        if space.is_sequence and space not in self._spaces:
            lengths = None
            if self._is_ragged:
                lengths = Tensor(graph, graph.main, graph.names.claim(name + LENGTHS), INT64, (BATCH.rows,))
                self._lengths.append(self._describe(lengths.name, lengths))
            self._axes.declare_measured(space, unmeasured.measure(0), lengths)
            self._name_steps(space, name)
            self._spaces[space] = None
        x = Tensor(graph, graph.main, name, dtype, (*self._axes.lead(space), *type.shape))
        for axis, extent in enumerate(type.shape, len(x.shape) - len(type.shape)):
            for symbol in atoms_in(extent):
                sizes.setdefault(symbol, x.measure(axis))
        if (declared := self._declared.get(name)) is None:
            self.inputs.append(self._describe(name, x))
            return x
        for extent, size in zip(x.shape, declared.sizes, strict=False):
            if isinstance(size, str) and size:
                self._size_names[graph.simplified(extent)] = size
        self.inputs.append(self._describe(name, x))
        return x if declared.element_type == element_type(dtype) else x.apply("Cast", to=element_type(dtype))

    def meet(self, requirements: Sequence[Requirement]) -> None:
        """If no input has a batch axis, an operation may give it a size."""
        for each in requirements:
            if each.left == BATCH.rows and not each.at_most:
                self._axes.sizes.setdefault(BATCH_SIZE, each.right)

    def add_output(self, name: str, x: Tensor, space: Space) -> None:
        if space.is_sequence:
            self._name_steps(space, name)
        if (declared := self._declared.get(name)) and declared.element_type not in (0, element_type(x.dtype)):
            x = x.apply("Cast", to=declared.element_type)
        if all(name != each.name for each in (*self.inputs, *self.outputs)):
            self._graph.output(x, name)
        self.outputs.append(self._describe(name, x))

    def add_batch_of_one(self, name: str, x: Tensor) -> None:
        """CNTK declares a free batch for an operation on images, even if the image is a constant."""
        self.add_output(name, x.reshape((1, *x.shape)), NONE)
        self.outputs[-1].type.tensor_type.shape.dim[0].dim_param = self._size_names[BATCH.rows]

    def add_lengths(self, name: str, space: Space) -> None:
        """Of an output, unless an input gives them or they are all alike."""
        is_derived = space.is_sequence and space not in self._spaces
        if is_derived and self._is_batched and (self._is_ragged or self._axes[space].is_ragged):
            lengths = self._axes[space].lengths.expand((BATCH.rows,))
            self.add_output(self._graph.names.claim(name + LENGTHS), lengths, BATCH)

    def _name_steps(self, space: Space, owner: str) -> None:
        self._size_names.setdefault(self._axes[space].width, f"Sequence_{owner}" if self._spaces else "Sequence")

    def _describe(self, name: str, x: Tensor) -> ValueInfoProto:
        sizes = [
            n if isinstance(n, int) else self._size_names.setdefault(n, f"{name}_size{axis}")
            for axis, n in enumerate(map(self._graph.simplified, x.shape))
        ]
        if (declared := self._declared.get(name)) is None:
            return helper.make_tensor_value_info(name, element_type(x.dtype), sizes)
        shape = [n or None if isinstance(n, str) else n for n in _as_declared(sizes, declared.sizes)]
        return helper.make_tensor_value_info(name, declared.element_type or element_type(x.dtype), shape)


def _as_declared(found: Sequence[int | str], declared: Sequence[int | str]) -> Sequence[int | str]:
    """A file need not give the shape of an output, and may give a wrong one."""
    if len(found) != len(declared):
        return found
    pairs = zip(found, declared, strict=True)
    return [ours if isinstance(ours, int) and isinstance(theirs, int) else theirs for ours, theirs in pairs]
