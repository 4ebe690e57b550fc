"""One node of a file, as the function that converts its operator sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from onnx import AttributeProto, GraphProto, helper

from plait._src.base.errors import DataError, UnsupportedError
from plait._src.base.text import decoded
from plait._src.engine.ir.sizes import Extent
from plait._src.formats.onnx.importing.shared import Model
from plait._src.formats.onnx.importing.tensors import Tensor, elements

Item: TypeAlias = Tensor | tuple[Tensor, ...]
"""What a name in a graph stands for: a tensor, or one of ONNX's sequences of them."""
Converter: TypeAlias = "Callable[[OperatorCall], Tensor | Sequence[Item]]"
_REQUIRED: Any = object()
_LONGEST_LIST = 4096


@dataclass
class OperatorCall:
    """An attribute that is never asked for is refused afterwards, since it might have changed the meaning."""

    operator: str
    opset: int
    items: Sequence[Item | None]
    attributes: Mapping[str, AttributeProto]
    wanted: Sequence[bool]
    """For each output, whether it has a name."""
    model: Model
    run: Callable[[GraphProto, Sequence[Item]], list[Item]]
    """Gives the outputs of one of the node's subgraphs."""
    asked: set[str] = field(default_factory=set)

    def optional(self, position: int) -> Tensor | None:
        item = self.items[position] if position < len(self.items) else None
        if isinstance(item, tuple):
            raise UnsupportedError(f"its input {position + 1} is a sequence of tensors, which is not supported there")
        return item

    def __getitem__(self, position: int) -> Tensor:
        if (x := self.optional(position)) is None:
            raise DataError(f"it lacks its input {position + 1}")
        return x

    def tensors(self, start: int = 0) -> list[Tensor]:
        return [self[position] for position in range(start, len(self.items))]

    def get(self, name: str, default: Any = _REQUIRED) -> Any:
        self.asked.add(name)
        if (attribute := self.attributes.get(name)) is None:
            if default is _REQUIRED:
                raise DataError(f"it lacks the attribute {name!r}")
            return default
        if attribute.type == AttributeProto.TENSOR:
            return self.model.arrays.read(attribute.t)
        value = helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.STRINGS:
            return [decoded(text) for text in value]
        return decoded(value) if attribute.type == AttributeProto.STRING else value

    def ignore(self, *names: str) -> None:
        """For attributes that cannot affect the result."""
        self.asked.update(names)

    def choice(self, name: str, *options: Any) -> Any:
        """The first option is the default."""
        if (value := self.get(name, options[0])) not in options:
            raise UnsupportedError(f"its {name} is {value!r}, and Plait supports {', '.join(map(repr, options))}")
        return value

    def setting(self, position: int, name: str = "", default: Any = _REQUIRED) -> list[Any]:
        """Numbers or sizes that are known before the model runs. Old opsets have them as the attribute `name`."""
        if (x := self.optional(position)) is None:
            value = self.get(name, default) if name else default
            value = self[position] if value is _REQUIRED else value
            return list(value) if isinstance(value, list | tuple | range) else [value]
        if (array := elements(x)).size > _LONGEST_LIST:
            raise DataError(f"its input {position + 1} lists more than {_LONGEST_LIST} settings")
        return list(array.ravel().tolist())

    def extents(self, position: int, name: str = "", default: Any = _REQUIRED) -> list[Extent]:
        return [int(n) if isinstance(n, float) else n for n in self.setting(position, name, default)]

    def axes(self, position: int, name: str, default: Any) -> list[int]:
        """Of the first input, counted from the front."""
        axes = [self[0].axis(axis) for axis in self.integers(position, name, default)]
        if len(set(axes)) != len(axes):
            raise DataError(f"it is given an axis twice: {axes[:20]}")
        return axes

    def integers(self, position: int, name: str = "", default: Any = _REQUIRED) -> list[int]:
        return fixed(self.extents(position, name, default), f"its input {position + 1}")


def fixed(extents: Sequence[Extent], what: str) -> list[int]:
    if len(numbers := [n for n in extents if isinstance(n, int)]) != len(extents):
        raise UnsupportedError(f"{what} depends on a free dimension, and must not: it is {tuple(extents)}")
    return numbers
